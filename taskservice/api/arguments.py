"""A typed job's arguments as a payload, and back. They are stored by name, so the function can gain optional ones."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from inspect import Parameter
from types import GenericAlias
from typing import Any, NamedTuple, get_type_hints

import msgspec

from ..model.record import Definition
from . import comparison, conversion, details
from .checks import write_json
from .details import Details
from .json_values import MAX_JSON_DEPTH, is_plain, to_json_values
from .payloads import StoredPayload, read

_decode_payload = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_MOST_LEVELS = MAX_JSON_DEPTH - 1  # the payload that holds the arguments is a level too


class _Parameter(NamedTuple):
    decoder: msgspec.json.Decoder[Any]
    has_fields: bool  # its type names fields, so another version of that type could drop one


class Arguments:
    def __init__(self, function: Callable[..., Any], job: str) -> None:
        self._function = function
        self._job = job
        self._signature = inspect.signature(function)

    def to_payload(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> StoredPayload:
        """Defaults are left out, so a job gets those of the code that runs it."""
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"job {self._job!r}: {error}") from None
        payload, found, has_fields = {}, {}, False
        for name, value in given.items():
            parameter = self._parameter(name)
            try:
                json, own_details = encode_typed(value, parameter.decoder)
            except (TypeError, ValueError, msgspec.ValidationError) as error:
                raise TypeError(f"job {self._job!r} cannot take this argument {name!r}: {error}") from None
            payload[name] = msgspec.Raw(json)
            has_fields |= parameter.has_fields
            if own_details:
                found[name] = own_details
        text = details.encode(Details(parts=found)) if found else ""
        return StoredPayload(write_json(payload, "payload"), text, "fields" if has_fields else "none")

    def from_payload(self, definition: Definition, payload: bytes) -> inspect.BoundArguments:
        """Raises `ValueError`, naming the argument, if the function has changed so that they no longer fit."""
        try:
            stored = _decode_payload(b"{}" if payload == b"null" else payload)
        except msgspec.ValidationError:
            raise TypeError("its payload is not an object of arguments by name") from None
        parameters = self._signature.parameters
        rest = next((name for name, parameter in parameters.items() if parameter.kind is Parameter.VAR_KEYWORD), None)
        if unknown := {name: stored.pop(name) for name in list(stored) if name not in parameters}:
            if rest is None:
                raise ValueError(f"the function has no argument {next(iter(unknown))!r}")
            stored[rest] = msgspec.Raw(msgspec.json.encode(unknown | _decode_payload(stored.get(rest, b"{}"))))
        bound = self._signature.bind_partial()
        found = details.decode(definition.payload_details).parts
        for name, parameter in parameters.items():
            if name in stored:
                decoder, has_fields = self._parameter(name)
                check = definition.payload_check if has_fields else "none"
                try:
                    bound.arguments[name] = read(decoder, bytes(stored[name]), found.get(name), check)
                except ValueError as error:
                    raise ValueError(f"its argument {name!r} does not fit: {error}") from None
            elif parameter.default is Parameter.empty and parameter.kind not in _VARIADIC:
                raise ValueError(f"it lacks the argument {name!r}")
        bound.apply_defaults()
        return bound

    def check_annotations(self) -> None:
        """Raise for one that cannot be stored. One that names a class further down the module is checked later."""
        try:
            self._parameters  # noqa: B018
        except NameError:
            return

    def _parameter(self, name: str) -> _Parameter:
        try:
            return self._parameters[name]
        except NameError as error:
            raise TypeError(f"job {self._job!r} needs its annotations at run time, but {error}") from None

    @cached_property
    def _parameters(self) -> dict[str, _Parameter]:
        # Only the parameters': the return type may well be imported for type checkers alone.
        holder = type("Annotations", (), {"__annotations__": self._annotations()})
        generics = {each.__name__: each for each in getattr(self._function, "__type_params__", ())}
        hints = get_type_hints(holder, globals_of(self._function), generics, include_extras=True)
        parameters = {}
        for name, parameter in self._signature.parameters.items():
            kind = hints.get(name, Any)
            if kind is object:
                kind = Any
            elif parameter.default is None:
                kind = kind | None
            if parameter.kind in _VARIADIC:
                kind = _VARIADIC[parameter.kind](kind)
            try:
                parameters[name] = _Parameter(conversion.decoder(kind), has_fields_in(msgspec.inspect.type_info(kind)))
            except TypeError as error:
                raise TypeError(f"job {self._job!r} cannot store its argument {name!r}: {error}") from None
        return parameters

    def _annotations(self) -> dict[str, Any]:
        parameters = self._signature.parameters.values()
        return {each.name: each.annotation for each in parameters if each.annotation is not Parameter.empty}


def encode_typed(value: Any, decoder: msgspec.json.Decoder[Any]) -> tuple[bytes, Details | None]:
    """Read the value back as a node would, and raise unless that gives the same value."""
    if is_plain(value, "it", _MOST_LEVELS):
        json, found = write_json(value, "it"), None
        if (arrived := decoder.decode(json)) == value:
            return json, None
    else:
        json = write_json(to_json_values(value, "it", typed=True, most_levels=_MOST_LEVELS), "it")
        conversion.check(value, decoder.type)
        found = details.details_of(value)
        arrived = details.restore(decoder.decode(json), found)
    comparison.check_same(value, arrived)
    return json, found


def has_fields_in(info: object) -> bool:
    """Whether the type that `msgspec.inspect` describes holds a class with fields, a `TypedDict` or a model."""
    if isinstance(info, tuple):
        return any(map(has_fields_in, info))
    if not isinstance(info, msgspec.inspect.Type):
        return False
    is_class = hasattr(info, "fields") or isinstance(info, msgspec.inspect.CustomType)
    return is_class or has_fields_in(msgspec.structs.astuple(info))


def globals_of(function: Any) -> dict[str, Any]:
    """Where its annotations were written. It may be decorated, a partial, or an object with `__call__`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return globals_of(function.func)
    if not inspect.isroutine(function):
        function = inspect.unwrap(function.__init__ if inspect.isclass(function) else function.__call__)
    return getattr(function, "__globals__", {})


_VARIADIC: dict[Any, Callable[[Any], Any]] = {
    Parameter.VAR_POSITIONAL: lambda kind: GenericAlias(tuple, (kind, ...)),
    Parameter.VAR_KEYWORD: lambda kind: GenericAlias(dict, (str, kind)),
}
