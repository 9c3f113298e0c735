"""Requests, outcomes and the shape of each operation.

Decoding is validation: an operation that has passed its type here is within every limit, so no
request can crash the code that applies it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Raw, Struct

from kvstore_client import limits, wire
from kvstore_client.errors import Invalid, KVStoreError

Integer = Annotated[int, Meta(ge=limits.MIN_INTEGER, le=limits.MAX_INTEGER)]
Natural = Annotated[int, Meta(ge=0, le=limits.MAX_INTEGER)]
Name = Annotated[str, Meta(max_length=256)]
Key = Annotated[bytes, Meta(min_length=1, max_length=limits.MAX_KEY_BYTES)]
Bound = Annotated[bytes, Meta(max_length=limits.MAX_KEY_BYTES + 1)]
Value = Annotated[bytes, Meta(min_length=1, max_length=limits.MAX_VALUE_BYTES)]
Ttl = Annotated[int, Meta(ge=0, le=limits.MAX_SECONDS * 1000)]
TtlOrKeep = Annotated[int, Meta(ge=wire.KEEP_TTL, le=limits.MAX_SECONDS * 1000)]
Condition = Annotated[int, Meta(ge=wire.IF_EXISTS, le=limits.MAX_INTEGER)]
Keys = Annotated[list[Key], Meta(max_length=limits.MAX_KEYS_PER_CALL)]
IdempotencyKey = Annotated[bytes, Meta(min_length=1, max_length=limits.MAX_IDEMPOTENCY_KEY_BYTES)]

encode = msgspec.msgpack.Encoder().encode
_NO_OPERATIONS = Raw(encode([]))
_NIL, _LONG_ARRAY = 0xC0, 0xDC


class Record(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """Stored and sent as an array, so new fields go last and have defaults."""


class NoArguments(Record):
    pass


class Once(Record):
    """Names a batch of writes, so that it is applied once however often it arrives."""

    session: Natural
    sequence: Natural
    floor: Natural


class Request(Record):
    id: Natural
    token: Name
    verb: Name
    table: Name = ""
    table_id: Natural = 0
    operations: Raw = _NO_OPERATIONS
    once: Once | None = None
    seen: Annotated[dict[Natural, Natural], Meta(max_length=4096)] | None = None
    idempotency_key: IdempotencyKey | None = None
    read: Literal["linearizable", "session", "local"] | None = None
    """The router checks it against the mode's levels. None is the mode's default."""

    @property
    def length(self) -> int:
        """Of the operations, from their msgpack header. What is no array is about to be refused."""
        view = memoryview(self.operations)
        if view[0] < _LONG_ARRAY:
            return view[0] & 0x0F
        length = int.from_bytes(view[1 : 3 if view[0] == _LONG_ARRAY else 5])
        return min(length, limits.MAX_BATCH_OPERATIONS)


class Outcome(Record):
    refusal: tuple[str, str] | None = None
    """A code and a message, when the batch as a whole was not executed."""
    results: list[Any] = []
    failures: list[tuple[int, str, str]] = []
    """The position, code and message of each operation that failed and changed nothing."""
    table: dict[str, Any] | None = None
    seen: dict[int, int] | None = None
    now_ms: int = 0

    @classmethod
    def refused(cls, error: KVStoreError) -> Self:
        return cls((error.code, str(error)))

    @classmethod
    def retry(cls, reason: str) -> Self:
        return cls((wire.RETRY, reason))

    @classmethod
    def in_doubt(cls, reason: str) -> Self:
        return cls((wire.IN_DOUBT, reason))

    def fail_next(self, error: KVStoreError) -> None:
        self.failures.append((len(self.results), error.code, str(error)))
        self.results.append(None)


Reply = Callable[[Outcome | Raw], None]
"""Takes an outcome, which is still encoded if it came from another node."""


_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


def refusal_of(outcome: Outcome | Raw) -> tuple[str, str] | None:
    if isinstance(outcome, Outcome):
        return outcome.refusal
    # An array, whose first item is the refusal.
    return None if memoryview(outcome)[1] == _NIL else _decode_outcome(outcome).refusal


@dataclass(frozen=True)
class Verb:
    """The operations that a batch of one verb may hold."""

    decoder: msgspec.msgpack.Decoder[list[Any]]
    writes: bool
    weighed: bool = False
    """Whether each operation has a `weight`: how many keys it names."""

    @classmethod
    def of(
        cls, operation: Any, *, writes: bool, joins: bool, most: int = limits.MAX_BATCH_OPERATIONS
    ) -> Self:
        batch = Annotated[list[operation], Meta(min_length=1, max_length=most if joins else 1)]
        return cls(msgspec.msgpack.Decoder(batch), writes, hasattr(operation, "weight"))

    def decode(self, operations: Raw) -> list[Any]:
        try:
            decoded = self.decoder.decode(operations)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"malformed operations: {error}") from None
        if self.weighed:
            limits.check_key_count(sum(operation.weight for operation in decoded))
        return decoded


class Put(Record):
    key: Key
    value: Value
    ttl_ms: TtlOrKeep = wire.NO_TTL
    condition: Condition = wire.ALWAYS


class PutMany(Record):
    pairs: Annotated[list[tuple[Key, Value]], Meta(max_length=limits.MAX_KEYS_PER_CALL)]
    ttl_ms: Ttl = wire.NO_TTL


class Delete(Record):
    key: Key
    condition: Condition = wire.ALWAYS


class Incr(Record):
    key: Key
    by: Integer
    ttl_ms: Ttl = wire.NO_TTL
    least: Integer | None = None
    most: Integer | None = None


class Touch(Record):
    key: Key
    ttl_ms: Ttl


class Scan(Record):
    low: Bound
    high: Bound
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_BATCH_OPERATIONS)]
    reverse: bool = False


GET = Verb.of(Key, writes=False, joins=True)
GET_MANY = Verb.of(Keys, writes=False, joins=False)
SCAN = Verb.of(Scan, writes=False, joins=False)
PUT = Verb.of(Put, writes=True, joins=True)
PUT_MANY = Verb.of(PutMany, writes=True, joins=False)
DELETE = Verb.of(Delete, writes=True, joins=True)
INCR = Verb.of(Incr, writes=True, joins=True)
TOUCH = Verb.of(Touch, writes=True, joins=True)
