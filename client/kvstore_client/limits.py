"""The stated limits, and the argument checks that enforce them before anything is sent."""

import re

from kvstore_client.errors import Invalid, TooLarge

KIB = 1024
MIB = 1024 * KIB

MAX_KEY_BYTES = 4 * KIB
MAX_VALUE_BYTES = 1 * MIB
MAX_REQUEST_BYTES = 8 * MIB
MAX_REPLY_BYTES = 32 * MIB
MAX_EXAMINED_BYTES = 64 * MIB  # of stored values, by one write's conditions, deletes and TTLs
MAX_NESTING = 64
MAX_KEYS_PER_CALL = 10_000
MAX_BATCH_OPERATIONS = 1_000
MAX_KEYS_WHEN_JOINED = MAX_KEYS_PER_CALL // MAX_BATCH_OPERATIONS
MAX_JOINED_WAITS = 16  # for workflows: when one settles, the others are asked for again
MAX_UNFINISHED_BATCHES = 64
MAX_IDEMPOTENCY_KEY_BYTES = 256
MAX_KEYS_PER_LEASE = 5_000
MAX_TRANSACTION_SECONDS = 600
MAX_TRANSACTION_READS = 50_000
MAX_PARTICIPANTS = 256
SESSION_IDLE_SECONDS = 600
WATCH_POLL_SECONDS = 2.0
MAX_SET_MEMBERS = 1_000
MAX_VERSIONS = 16
MAX_TOPICS = 1_000
MAX_GROUPS = 64
DEFAULT_TOPIC_MESSAGES = 10_000_000
DEFAULT_TOPIC_BYTES = 4096 * MIB
MAX_HEADERS = 32
MAX_HEADER_LENGTH = 1_024
MAX_ERROR_LENGTH = 1_000
MAX_DELAY_SECONDS = 366 * 86_400
MAX_VISIBILITY_SECONDS = 86_400
MIN_RETRY_MS = 100
MAX_RETRY_MS = 86_400_000
MAX_RETRY_GAPS = 32
HALVES_SUFFIX = ":halves"  # after a producer group's name, for the topic of its half messages
STEPS_SUFFIX = ":steps"  # after a step's name, for the topic of its commands
MAX_WORKFLOW_STEPS = 32
MAX_WORKFLOW_VALUE_BYTES = 16 * KIB
MAX_XID_BYTES = 64
XID_PREFIX = "kv-"  # of every branch's id
STORE_RESOURCE = "kvstore"  # the name of this store's own branch
MAX_SECONDS = 100 * 365 * 86_400
MIN_INTEGER = -(2**63)
MAX_INTEGER = 2**63 - 1

_NAME = "[A-Za-z0-9][A-Za-z0-9_-]{0,62}"
_NAME_RULE = "1 to 63 letters, digits, '_' or '-', starting with a letter or digit"
_NAMESPACE = re.compile(_NAME)
_TABLE = re.compile(rf"{_NAME}\.{_NAME}")


def check_namespace_name(name: str) -> str:
    if not isinstance(name, str) or not _NAMESPACE.fullmatch(name):
        raise Invalid(f"{name!r:.140} is not a namespace name: use {_NAME_RULE}")
    return name


def check_token_name(name: str) -> str:
    if not isinstance(name, str) or not _NAMESPACE.fullmatch(name):
        raise Invalid(f"{name!r:.140} is not a token name: use {_NAME_RULE}")
    return name


def check_table_name(name: str) -> str:
    if not isinstance(name, str) or not _TABLE.fullmatch(name):
        raise Invalid(f"{name!r:.140} is not a table name: use NAMESPACE.TABLE, each {_NAME_RULE}")
    return name


def check_topic_name(name: str) -> str:
    if not isinstance(name, str) or not _TABLE.fullmatch(name):
        raise Invalid(f"{name!r:.140} is not a topic name: use NAMESPACE.TOPIC, each {_NAME_RULE}")
    return name


def check_group_name(name: str) -> str:
    """With or without its namespace."""
    if not isinstance(name, str) or not (_NAMESPACE.fullmatch(name) or _TABLE.fullmatch(name)):
        raise Invalid(f"{name!r:.140} is not a group name: use {_NAME_RULE}")
    return name


def check_workflow_name(name: str) -> str:
    encode_key(name, "workflow's id", 256)
    namespace, _, rest = name.partition(".")
    if not rest or not _NAMESPACE.fullmatch(namespace) or not name.isprintable():
        raise Invalid(f"{name!r:.140} is not a workflow's id: use NAMESPACE.TEXT")
    return name


def error_text(error: str) -> str:
    """As much as a dead letter keeps."""
    return error[:MAX_ERROR_LENGTH].encode(errors="replace").decode()


def encode_key(key: str, what: str = "key", limit: int = MAX_KEY_BYTES) -> bytes:
    try:
        encoded = str.encode(key)
    except TypeError:
        raise Invalid(f"the {what} must be a str, not {type(key).__name__}") from None
    except UnicodeEncodeError as error:
        raise Invalid(f"the {what} is not valid Unicode: {error.reason}") from None
    if len(encoded) > limit:
        raise TooLarge(f"the {what} is {len(encoded)} bytes; the limit is {size_text(limit)}")
    if not encoded:
        raise Invalid(f"the {what} must not be empty")
    return encoded


def check_integer(number: int, what: str, least: int = MIN_INTEGER) -> int:
    if not isinstance(number, int) or isinstance(number, bool):
        raise Invalid(f"{what} must be an int, not {type(number).__name__}")
    if not least <= number <= MAX_INTEGER:
        raise Invalid(f"{what} must be between {least} and {MAX_INTEGER}")
    return number


def check_seconds(seconds: float, what: str) -> float:
    if not isinstance(seconds, int | float) or isinstance(seconds, bool):
        raise Invalid(f"{what} must be a number of seconds, not {type(seconds).__name__}")
    if not 0 < seconds <= MAX_SECONDS:
        raise Invalid(f"{what} must be more than 0 seconds and at most 100 years")
    return seconds


def milliseconds(seconds: float, what: str, most: float = MAX_SECONDS) -> int:
    """Rounded up, so that a deadline never comes early."""
    if check_seconds(seconds, what) > most:
        raise Invalid(f"{what} must be at most {most:.0f} seconds")
    return -int(-seconds * 1000 // 1)


def check_key_count(count: int) -> None:
    if count > MAX_KEYS_PER_CALL:
        raise TooLarge(f"the call names too many keys; the limit is {MAX_KEYS_PER_CALL}")


def request_too_large() -> TooLarge:
    return TooLarge(f"the request is over the limit of {size_text(MAX_REQUEST_BYTES)}")


def size_text(limit: int) -> str:
    for unit, name in ((MIB, "MiB"), (KIB, "KiB")):
        if limit % unit == 0:
            return f"{limit // unit} {name} ({limit} bytes)"
    return f"{limit} bytes"
