"""Values as stored bytes. Whatever `encode_value` accepts, `decode_value` can read back."""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack

from kvstore_client.errors import Invalid, TooLarge
from kvstore_client.limits import MAX_NESTING, MAX_VALUE_BYTES, size_text

# msgpack extension codes. Each holds the value's text form.
_DECIMAL, _UUID, _DATE, _DATETIME = 1, 2, 3, 4
_PARSERS: dict[int, Callable[[str], Any]] = {
    _DECIMAL: Decimal,
    _UUID: UUID,
    _DATE: date.fromisoformat,
    _DATETIME: datetime.fromisoformat,
}
# The base class's own methods, since a subclass may print itself in another form.
_WRITERS: tuple[tuple[type, int, Callable[[Any], str]], ...] = (
    (datetime, _DATETIME, datetime.isoformat),
    (date, _DATE, date.isoformat),
    (Decimal, _DECIMAL, Decimal.__str__),
    (UUID, _UUID, UUID.__str__),
)
_CONTAINERS = (dict, list, tuple)
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})

# A Packer's buffer is costly to allocate, and one in use must not be shared between threads.
_idle_packers: list[msgpack.Packer] = []


def pack(item: Any) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer(default=_to_extension)
    packed: bytes = packer.pack(item)
    if len(packed) <= 2 * MAX_VALUE_BYTES:  # its buffer never shrinks
        _idle_packers.append(packer)
    return packed


def encode_value(value: Any) -> bytes:
    if type(value) not in _SCALARS:
        _check_shape(value)
    try:
        encoded = pack(value)
    except (ValueError, OverflowError, BufferError) as error:
        raise Invalid(f"the value cannot be stored: {error}") from None
    if len(encoded) > MAX_VALUE_BYTES:
        raise _too_large(f"{len(encoded)} bytes encoded")
    return encoded


def decode_value(encoded: bytes) -> Any:
    try:
        return msgpack.unpackb(encoded, ext_hook=_from_extension, strict_map_key=False)
    except (ValueError, TypeError, KeyError, ArithmeticError) as error:
        raise Invalid(f"the stored bytes are not a value: {error!r}") from None


def _check_shape(value: Any) -> None:
    """Walks a level at a time, counting, so that cycles and shared parts cannot run away."""
    level = [value]
    depth = least_bytes = 0
    while level:
        below: list[Any] = []
        for item in level:
            if isinstance(item, msgpack.ExtType):
                raise Invalid("a msgpack ExtType cannot be stored: it could not be read back")
            if not isinstance(item, _CONTAINERS):
                least_bytes += _least_bytes(item)
            elif depth == MAX_NESTING:
                raise Invalid(
                    "the value is nested too deeply or contains itself; "
                    f"the nesting limit is {MAX_NESTING} levels"
                )
            elif (least_bytes := least_bytes + len(item)) <= MAX_VALUE_BYTES:
                children = item
                if isinstance(item, dict):
                    if not _SCALARS.issuperset(map(type, item)):
                        _check_map_keys(item)
                    children = [*item, *item.values()]
                for child in children:
                    kind = type(child)
                    if kind is str or kind is bytes:
                        least_bytes += len(child)
                    elif kind not in _SCALARS:
                        below.append(child)
            if least_bytes > MAX_VALUE_BYTES:
                raise _too_large(f"at least {least_bytes} bytes, or contains itself")
        level, depth = below, depth + 1


def _least_bytes(leaf: Any) -> int:
    if isinstance(leaf, Decimal):
        return len(Decimal.__str__(leaf))
    return len(leaf) if isinstance(leaf, str | bytes | bytearray | memoryview) else 0


def _check_map_keys(mapping: dict[Any, Any]) -> None:
    for key in mapping:
        if isinstance(key, _CONTAINERS):
            raise Invalid(f"a {type(key).__name__} as a dict key could not be read back")


def _too_large(size: str) -> TooLarge:
    return TooLarge(f"the value is {size}; the limit is {size_text(MAX_VALUE_BYTES)}")


def _to_extension(value: Any) -> msgpack.ExtType:
    for kind, code, to_text in _WRITERS:
        if isinstance(value, kind):
            return msgpack.ExtType(code, to_text(value).encode())
    if isinstance(value, int):
        raise ValueError("an int must fit in 64 bits; use Decimal for larger ones")
    raise ValueError(
        f"{type(value).__name__} is not a value type. Use None, bool, int, float, str, bytes, "
        "list, dict, Decimal, UUID, date or datetime, or open the table with model="
    )


def _from_extension(code: int, text: bytes) -> Any:
    return _PARSERS[code](text.decode())
