"""The engine's key space. The first byte says what a row is."""

from kvstore.ports import KeyRange

NAMESPACE = b"n"  # + name
TABLE = b"c"  # + name
DATA = b"t"  # + table id + key
SESSION = b"s"  # + session id
IDEMPOTENCY = b"i"  # + namespace id + key
LEASE = b"l"  # + lease id
ATTACHED = b"a"  # + lease id holds a count; + lease id + a row's key says that it is attached
LEASE_OF = b"b"  # + an attached row's key: its lease's id
DELETION = b"d"  # + the hash of a key: the last revision that deleted any key with that hash
EXPIRY = b"x"  # + deadline + the key of the row that expires, or of a timer
TOPIC = b"m"  # + topic id + what topics/rows.py describes
TOPIC_NAME = b"o"  # + name
FIRST_MESSAGE_ID = b"f"  # where a new topic's ids start
PUSH_GROUP = b"p"  # + topic id + group id
ENDPOINTS = b"e"  # + namespace name
CHAIN = b"h"  # + the global id of a choreographed saga
WORKFLOW = b"w"  # + namespace id + name
UNFINISHED_WORKFLOW = b"u"  # + the same
GLOBAL = b"g"  # + namespace id + what workflows/rows.py describes
LOCKED = b"k"  # + a prepared branch's id: its locks
PREPARED = b"q"  # + the same: its writes
OVERDUE = b"v"  # + a locked row's key: the deadline that it has outlived
MEMBERS = b"M"  # one row
TOKEN = b"T"  # + a named token's id
QUOTA = b"Q"  # + namespace id
AUDIT = b"A"  # + the entry's number
AUDIT_SLOT = b"S"  # holds each ring's count; + ring + slot holds an entry's key
RESTORATION = b"R"  # the backup that this cluster was made from

DATA_PREFIX_BYTES = 9


def number(value: int) -> bytes:
    """Eight bytes that sort as the number does."""
    return value.to_bytes(8)


def number_in(key: bytes) -> int:
    return int.from_bytes(key[1:9])


def of_kind(kind: bytes) -> KeyRange:
    return kind, bytes([kind[0] + 1])


def of_owner(kind: bytes, owner_id: int) -> KeyRange:
    return kind + number(owner_id), kind + number(owner_id + 1)


def of_table(table_id: int) -> KeyRange:
    return of_owner(DATA, table_id)
