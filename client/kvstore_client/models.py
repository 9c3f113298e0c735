"""Typed tables: dataclasses and pydantic models to and from plain values.

Stored records are ordinary dicts, so HTTP and untyped tables read them too. Fields that the
model does not know are ignored, and missing ones take their defaults.
"""

import dataclasses
import functools
import types
import typing
from collections import abc
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Generic, TypeVar
from uuid import UUID

from kvstore_client.errors import Invalid
from kvstore_client.values import decode_value, encode_value

T = TypeVar("T")

_STORABLE = (str, bytes, int, float, type(None), Decimal, UUID, date)
_COLLECTIONS = (list, tuple, set, frozenset)
# JSON has no such types, so a record written over HTTP holds them as text.
_FROM_TEXT: dict[Any, abc.Callable[[str], Any]] = {
    Decimal: Decimal,
    UUID: UUID,
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
}


class ModelCodec(Generic[T]):
    def __init__(self, model: type[T]) -> None:
        if not isinstance(model, type) or not (_is_pydantic(model) or _is_dataclass(model)):
            raise Invalid(f"model must be a dataclass or a pydantic model, not {model!r}")
        self._model = model

    def encode(self, record: T) -> bytes:
        name = self._model.__name__
        if not isinstance(record, self._model):
            raise Invalid(f"this table holds {name}, not {type(record).__name__}")
        try:
            encoded = encode_value(_flatten(record))
            _require_same(record, _build(self._model, decode_value(encoded)), name)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise Invalid(f"this {name} could not be read back: {error}") from None
        return encoded

    def decode(self, encoded: bytes) -> T:
        try:
            record: T = _build(self._model, decode_value(encoded))
        except (ValueError, TypeError, ArithmeticError) as error:
            raise Invalid(f"the stored value is not a {self._model.__name__}: {error}") from None
        return record


def _is_pydantic(kind: Any) -> bool:
    return hasattr(kind, "model_validate")


def _is_dataclass(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind)


def _flatten(value: Any, fallback: abc.Callable[[Any], Any] | None = None) -> Any:
    if isinstance(value, Enum):
        return _flatten(value.value)
    if isinstance(value, _STORABLE):
        return value
    if isinstance(value, dict):
        return {_flatten(key, fallback): _flatten(item, fallback) for key, item in value.items()}
    if isinstance(value, _COLLECTIONS):
        return [_flatten(item, fallback) for item in value]
    if _is_pydantic(value):
        from pydantic_core import to_jsonable_python  # present wherever a model is

        fields = value.model_dump(by_alias=True, round_trip=True)
        return _flatten(fields, to_jsonable_python)
    if _is_dataclass(value):
        return _flatten(_parts(value))
    return fallback(value) if fallback else value


def _require_same(written: Any, read: Any, path: str) -> None:
    """Names the first part that would change, such as a masked secret or a union's other member."""
    if written == read:
        return
    before, after = _parts(written), _parts(read)
    if before is None or after is None:
        if written != written and read != read:  # both are NaN
            return
    elif before.keys() == after.keys() and (
        type(written) is type(read) or isinstance(written, dict | list | tuple)
    ):
        for name, part in before.items():
            _require_same(part, after[name], f"{path}.{name}")
        return
    raise ValueError(f"{path}, a {type(written).__name__}, would be another {type(read).__name__}")


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if _is_pydantic(value):
        fields = type(value).model_fields
        return {name: part for name, part in value if not getattr(fields.get(name), "exclude", 0)}
    if _is_dataclass(value):
        return {part.name: getattr(value, part.name) for part in dataclasses.fields(value)}
    return None


@functools.cache
def _field_types(model: Any) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(model)
    except NameError as error:
        raise Invalid(f"the annotations of {model.__name__} do not resolve: {error}") from None
    return {field.name: hints[field.name] for field in dataclasses.fields(model)}


def _build(hint: Any, value: Any) -> Any:
    """Returns `value` as the type `hint`, or raises TypeError or ValueError."""
    if type(value) is hint or hint is Any or isinstance(hint, TypeVar):
        return value
    if isinstance(hint, typing.NewType):
        return _build(hint.__supertype__, value)
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return _build_union(arguments, value)
    if kind is typing.Literal:
        if value in arguments:
            return value
    elif _is_pydantic(kind):
        return kind.model_validate(value, strict=False)  # a tuple is stored as a list
    elif _is_dataclass(kind):
        if isinstance(value, dict):
            return _build_dataclass(kind, value)
    elif hasattr(kind, "__value__"):  # the alias of a `type` statement
        return _build(kind.__value__, value)
    elif issubclass(kind, Enum):
        return kind(value)
    elif isinstance(value, dict) and issubclass(kind, abc.Mapping):
        key_hint, item_hint = arguments or (Any, Any)
        return {_build(key_hint, key): _build(item_hint, item) for key, item in value.items()}
    elif isinstance(value, list) and (kind in _COLLECTIONS or kind is abc.Sequence):
        fixed = kind is tuple and arguments and ... not in arguments
        hints = arguments if fixed else [arguments[0] if arguments else Any] * len(value)
        items = [_build(*pair) for pair in zip(hints, value, strict=True)]
        return items if kind is abc.Sequence else kind(items)
    elif isinstance(value, list) and hasattr(kind, "_fields"):  # a NamedTuple
        parts = typing.get_type_hints(kind)
        pairs = zip(kind._fields, value, strict=True)
        return kind(*(_build(parts.get(name, Any), item) for name, item in pairs))
    elif isinstance(value, str) and kind in _FROM_TEXT:
        return _FROM_TEXT[kind](value)
    elif isinstance(value, kind) or (kind is float and isinstance(value, int)):
        return value
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {type(value).__name__}")


def _build_union(choices: tuple[Any, ...], value: Any) -> Any:
    if type(value) in choices:
        return value
    reasons = []
    for choice in choices:
        try:
            return _build(choice, value)
        except (TypeError, ValueError, ArithmeticError) as error:
            reasons.append(str(error))
    raise TypeError("; ".join(reasons))


def _build_dataclass(model: Any, stored: dict[str, Any]) -> Any:
    fields = {}
    for name, hint in _field_types(model).items():
        if name in stored:
            try:
                fields[name] = _build(hint, stored[name])
            except (TypeError, ValueError, ArithmeticError) as error:
                raise TypeError(f"{name}: {error}") from None
    later = {name: fields.pop(name) for name in [*fields] if not _in_init(model, name)}
    record = model(**fields)
    for name, value in later.items():
        object.__setattr__(record, name, value)
    return record


def _in_init(model: Any, name: str) -> bool:
    return bool(model.__dataclass_fields__[name].init)
