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
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})

# A Packer's buffer is costly to allocate, and one in use must not be shared between threads.
_idle_packers: list[msgpack.Packer] = []


def pack(item: Any) -> bytes:
    try:
        packer = _idle_packers.pop()
    except IndexError:
        packer = msgpack.Packer(default=_to_extension)
    packed: bytes = packer.pack(item)
    if len(packed) <= MAX_VALUE_BYTES:  # its buffer never shrinks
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
    least_bytes = 0
    for _ in range(MAX_NESTING + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                if not _SCALARS.issuperset(map(type, item)):
                    _check_map_keys(item)
                children: Any = item.values()
            elif isinstance(item, msgpack.ExtType):
                raise Invalid("a msgpack ExtType cannot be stored: it could not be read back")
            elif isinstance(item, list | tuple):
                children = item
            else:
                least_bytes += len(item) if isinstance(item, str | bytes) else 0
                continue
            least_bytes += len(children)
            if least_bytes > MAX_VALUE_BYTES:
                break
            for child in children:
                kind = type(child)
                if kind is str or kind is bytes:
                    least_bytes += len(child)
                elif kind not in _SCALARS:
                    below.append(child)
        if least_bytes > MAX_VALUE_BYTES:
            raise _too_large(f"at least {least_bytes} bytes")
        if not below:
            return
        level = below
    raise Invalid(f"the value is nested too deeply; the nesting limit is {MAX_NESTING} levels")


def _check_map_keys(mapping: dict[Any, Any]) -> None:
    for key in mapping:
        if isinstance(key, tuple | dict | list):
            raise Invalid(f"a {type(key).__name__} as a dict key could not be read back")


def _too_large(size: str) -> TooLarge:
    return TooLarge(f"the value is {size}; the limit is {size_text(MAX_VALUE_BYTES)}")


def _to_extension(value: Any) -> msgpack.ExtType:
    if isinstance(value, date):
        code = _DATETIME if isinstance(value, datetime) else _DATE
        return msgpack.ExtType(code, value.isoformat().encode())
    if isinstance(value, Decimal | UUID):
        return msgpack.ExtType(_UUID if isinstance(value, UUID) else _DECIMAL, str(value).encode())
    if isinstance(value, int):
        raise ValueError("an int must fit in 64 bits; use Decimal for larger ones")
    raise ValueError(
        f"{type(value).__name__} is not a value type. Use None, bool, int, float, str, bytes, "
        "list, dict, Decimal, UUID, date or datetime, or open the table with model="
    )


def _from_extension(code: int, text: bytes) -> Any:
    return _PARSERS[code](text.decode())
