"""The engine's key space. The first byte says what a row is."""

from kvstore.ports import KeyRange

NAMESPACE = b"n"  # + name
TABLE = b"c"  # + name
DATA = b"t"  # + table id + key
SESSION = b"s"  # + session id
IDEMPOTENCY = b"i"  # + namespace id + key
LEASE = b"l"  # + lease id
ATTACHED = b"a"  # + lease id holds a count; + lease id + a row's key says that it is attached
DELETION = b"d"  # + the hash of a key: the last revision that deleted any key with that hash
EXPIRY = b"x"  # + deadline + the key of the row that expires

DATA_PREFIX_BYTES = 9


def number(value: int) -> bytes:
    """Eight bytes that sort as the number does."""
    return value.to_bytes(8)


def number_in(key: bytes) -> int:
    return int.from_bytes(key[1:9])


def of_kind(kind: bytes) -> KeyRange:
    return kind, bytes([kind[0] + 1])


def of_table(table_id: int) -> KeyRange:
    return DATA + number(table_id), DATA + number(table_id + 1)
