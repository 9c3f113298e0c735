"""Callers' keyword arguments in their wire form, checked on the way."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kvstore_client import limits, wire
from kvstore_client.errors import Invalid
from kvstore_client.limits import check_integer, encode_key

_FRAMING_BYTES = 10  # the most that msgpack adds to one key and value
_ENVELOPE_BYTES = 1 * limits.KIB
_AFTER_EVERY_KEY = b"\xff"  # UTF-8 never holds this byte


class _AnyRevision:
    def __repr__(self) -> str:
        return "ANY_REVISION"


# Tells "no condition" from `if_revision=None`, which is a caller's bug and must not write.
ANY_REVISION: Any = _AnyRevision()


def choose_timeout(timeout: float | None, default: float) -> float:
    return default if timeout is None else limits.check_seconds(timeout, "timeout")


def encode_condition(if_revision: int, if_absent: bool, if_exists: bool) -> int:
    if (if_revision is not ANY_REVISION) + bool(if_absent) + bool(if_exists) > 1:
        raise Invalid("give only one of if_revision, if_absent and if_exists")
    if if_revision is None:
        raise Invalid("if_revision is None; to require that the key is absent, use if_absent=True")
    if if_revision is not ANY_REVISION:
        return check_integer(if_revision, "if_revision", 1)
    return wire.IF_ABSENT if if_absent else wire.IF_EXISTS if if_exists else wire.ALWAYS


def encode_ttl(ttl: float | None, keep_ttl: bool = False) -> int:
    if ttl is None:
        return wire.KEEP_TTL if keep_ttl else wire.NO_TTL
    if keep_ttl:
        raise Invalid("give only one of ttl and keep_ttl")
    return limits.milliseconds(ttl, "ttl")


def encode_bounds(least: int | None, most: int | None) -> tuple[int | None, int | None]:
    for bound, name in ((least, "min"), (most, "max")):
        if bound is not None:
            check_integer(bound, name)
    if least is not None and most is not None and least > most:
        raise Invalid("min is greater than max")
    return least, most


def encode_idempotency_key(key: str | None) -> bytes | None:
    if key is None:
        return None
    return encode_key(key, "idempotency key", limits.MAX_IDEMPOTENCY_KEY_BYTES)


def encode_bound(key: str, what: str) -> bytes:
    return b"" if key == "" else encode_key(key, what)


def key_range(prefix: str, start: str | None, end: str | None) -> tuple[bytes, bytes]:
    """The keys with `low <= key < high`."""
    low = encode_bound(prefix, "prefix")
    high = low + _AFTER_EVERY_KEY
    if start is not None:
        low = max(low, encode_bound(start, "start"))
    if end is not None:
        high = min(high, encode_bound(end, "end"))
    return low, high


def checked_size(payload_bytes: int, key_count: int) -> int:
    if payload_bytes + key_count * _FRAMING_BYTES + _ENVELOPE_BYTES > limits.MAX_REQUEST_BYTES:
        raise limits.request_too_large()
    return payload_bytes


def encode_keys(keys: Iterable[str]) -> tuple[list[str], list[bytes], int]:
    """The keys as given, as sent, and their size."""
    if isinstance(keys, str) or not isinstance(keys, Iterable):
        raise Invalid(f"get_many takes a list of keys, not one {type(keys).__name__}")
    names = list(itertools.islice(keys, limits.MAX_KEYS_PER_CALL + 1))
    limits.check_key_count(len(names))
    raw_keys = [encode_key(key) for key in names]
    return names, raw_keys, checked_size(sum(map(len, raw_keys)), len(raw_keys))


def encode_pairs(
    values: Mapping[str, Any], encode: Callable[[Any], bytes], extra_bytes_each: int = 0
) -> tuple[list[tuple[bytes, bytes]], int]:
    if not isinstance(values, Mapping):
        raise Invalid(f"put_many takes a mapping, not {type(values).__name__}")
    limits.check_key_count(len(values))
    pairs, size = [], 0
    for key, value in values.items():
        raw_key, encoded = encode_key(key), encode(value)
        pairs.append((raw_key, encoded))
        size = checked_size(size + len(raw_key) + len(encoded) + extra_bytes_each, len(pairs))
    return pairs, size
