"""Reading a store's options, which arrive as text from a URL or as values from keywords."""

from collections.abc import Mapping
from datetime import timedelta
from typing import TypeVar

import msgspec

from ..errors import did_you_mean

Options = TypeVar("Options", bound=msgspec.Struct)
_SWITCHES = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


def normalized(given: Mapping[str, object]) -> dict[str, object]:
    """The options without the case of their names, or the spaces around any value but credentials."""
    options = {}
    for raw_name, value in given.items():
        name = raw_name.strip().lower()
        options[name] = value.strip() if isinstance(value, str) and name not in ("username", "password") else value
    return options


def parse_options(given: Mapping[str, object], kind: type[Options]) -> Options:
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values = normalized(given)
    for name, value in values.items():
        if name not in types:
            raise ValueError(f"unknown store option {name[:40]!r}; {did_you_mean(name, types)}")
        if isinstance(value, str) and types[name] is bool:
            values[name] = _SWITCHES.get(value.lower(), value)
        elif isinstance(value, timedelta):
            values[name] = value.total_seconds()
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).partition(" - at `$.")
        raise ValueError(f"bad store option {name.rstrip('`')!r}: {problem}") from None
    except UnicodeEncodeError:
        raise ValueError("a store option holds a lone surrogate, which is not Unicode text") from None
