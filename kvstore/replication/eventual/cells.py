"""Counters, sets and concurrent versions, each as several last-writer-wins rows.

A key's cells follow its plain row in the store. A counter has one for each origin, holding that
origin's share, so no two nodes add to the same row. A set has one for each add, and a key with
versions one for each write. Removing deletes the cells that the node holds, and so never an add
that it has not heard of.
"""

import itertools
import struct
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

from kvstore.ports import KeyRange
from kvstore.protocol import encode
from kvstore.replication.eventual import rows
from kvstore.replication.eventual.rows import CLIENT_ROW_OFFSET, HEADER
from kvstore.state.keys import DATA_PREFIX_BYTES
from kvstore_client import limits
from kvstore_client.wire import ROW_HEADER

Group = dict[bytes, bytes]
"""One key's rows, by what follows the key: nothing for the plain row, or a cell's name."""

SEPARATOR = b"\0\0"
PLAIN, COUNTER, SET, VERSION = b"", SEPARATOR + b"c", SEPARATOR + b"s", SEPARATOR + b"v"

_WRITER = struct.Struct(">QQI")
_decode_integer = msgspec.msgpack.Decoder(int).decode


def escape(key: bytes) -> bytes:
    """Keeps the order of keys, and keeps the separator out of them."""
    return key.replace(b"\0", b"\0\1")


def unescape(stored_key: bytes) -> bytes:
    return stored_key[DATA_PREFIX_BYTES:].replace(b"\0\1", b"\0")


def base_of(stored_key: bytes) -> bytes:
    end = stored_key.find(SEPARATOR, DATA_PREFIX_BYTES)
    return stored_key if end < 0 else stored_key[:end]


def range_of(base: bytes) -> KeyRange:
    return base, base + b"\0\1"


def name(kind: bytes, origin: int, stamp: int = 0, number: int = 0) -> bytes:
    return kind + _WRITER.pack(origin, stamp, number)


def kind_of(cell: bytes) -> bytes:
    return cell[: len(COUNTER)]


def grouped(stored: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, Group]]:
    for base, pairs in itertools.groupby(stored, lambda pair: base_of(pair[0])):
        yield base, {key[len(base) :]: row for key, row in pairs}


def living(group: Group, now_ms: int) -> Group:
    return {cell: row for cell, row in group.items() if rows.is_live(row, now_ms)}


def of_kind(live: Group, kind: bytes) -> Group:
    return {cell: row for cell, row in live.items() if kind_of(cell) == kind}


def shown_kind(live: Group) -> bytes:
    """After concurrent writes of different kinds, the key is of the last one's."""
    kind = kind_of(max(live, key=lambda cell: rows.rank(live[cell])))
    if kind == PLAIN and of_kind(live, COUNTER) and integer_in(live[PLAIN]) is not None:
        return COUNTER
    return kind


def integer_in(row: bytes) -> int | None:
    try:
        return _decode_integer(row[HEADER.size :])
    except ValueError:
        return None


def shares(live: Group) -> Group:
    """The rows that a counter adds up. An integer that was put is where it starts from."""
    return {
        cell: row
        for cell, row in live.items()
        if kind_of(cell) == COUNTER or (cell == PLAIN and integer_in(row) is not None)
    }


def total(counted: Group) -> int:
    return sum(integer_in(row) or 0 for row in counted.values())


def first_expiry(group: Group) -> int:
    return min(filter(None, map(rows.expiry_of, group.values())), default=0)


def members(live: Group) -> list[bytes]:
    return sorted({row[HEADER.size :] for row in of_kind(live, SET).values()})


def client_row(group: Group, now_ms: int) -> bytes | None:
    """A merged value has no revision: no one write's stamp changes whenever it does."""
    live = living(group, now_ms)
    if not live:
        return None
    kind = shown_kind(live)
    if kind == SET:
        return ROW_HEADER.pack(0, 0) + encode([Raw(member) for member in members(live)])
    if kind == COUNTER:
        counted = shares(live)
        count = max(limits.MIN_INTEGER, min(total(counted), limits.MAX_INTEGER))
        return ROW_HEADER.pack(0, first_expiry(counted)) + encode(count)
    return max(live.values(), key=rows.rank)[CLIENT_ROW_OFFSET:]
