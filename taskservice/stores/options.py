"""Reading a store's options, which arrive as text from a URL or as values from keywords."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from ..errors import did_you_mean

Options = TypeVar("Options", bound=msgspec.Struct)
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def parse_options(given: Mapping[str, object], kind: type[Options]) -> Options:
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values = {}
    for raw_name, value in given.items():
        name = raw_name.strip().lower()
        if name not in types:
            raise ValueError(f"unknown store option {raw_name[:40]!r}; {did_you_mean(name, types)}")
        if isinstance(value, str) and types[name] is bool:
            value = _SWITCHES.get(value.strip().lower(), value)
        values[name] = value
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"bad store option: {error}") from None
