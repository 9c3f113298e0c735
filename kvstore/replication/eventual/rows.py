"""Stored rows, records and version vectors."""

import struct

from kvstore.protocol import Record
from kvstore.replication.transfer import Rows

Vector = dict[int, int]
"""For each origin, the number of its last record."""

# Where the write came from, then the client's row: stamp, expiry, and a value unless deleted.
HEADER = struct.Struct(">QQQQ")  # origin, sequence, stamp, expiry in wall-clock milliseconds
CLIENT_ROW_OFFSET = 16

_OVERHEAD_BYTES = 150  # Python's own cost for one row


class Writes(Record, tag=1):
    """One client batch, applied atomically everywhere."""

    origin: int
    sequence: int
    rows: Rows


class Copied(Record, tag=2):
    """Part of a peer's whole state. The last part says which records it amounts to."""

    rows: Rows
    vector: Vector | None = None


def size_of(rows: Rows) -> int:
    return sum(len(key) + len(row) for key, row in rows) + (len(rows) + 1) * _OVERHEAD_BYTES


def rank(row: bytes) -> tuple[int, int]:
    origin, _, stamp, _ = HEADER.unpack_from(row)
    return stamp, origin


def is_live(row: bytes, now_ms: int) -> bool:
    return len(row) > HEADER.size and not 0 < HEADER.unpack_from(row)[3] <= now_ms


def covers(vector: Vector, other: Vector) -> bool:
    return all(vector.get(origin, 0) >= sequence for origin, sequence in other.items())
