"""Transactions, one service's or shared.

The leader holds the buffer, so this side is thin. Its one duty is never to commit after a write
whose fate it does not know.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, Generic, Literal, Self, TypeVar, get_args, overload

from kvstore_client import limits, open_transactions, steps
from kvstore_client.arguments import (
    ANY_REVISION,
    encode_condition,
    encode_idempotency_key,
    encode_keys,
    encode_pairs,
    encode_ttl,
)
from kvstore_client.backoff import Backoff
from kvstore_client.dispatch.batch import Route, TableView
from kvstore_client.drivers import Driver
from kvstore_client.errors import (
    Aborted,
    Contention,
    Denied,
    Invalid,
    KVStoreError,
    NotFound,
    Throttled,
)
from kvstore_client.handle import Entry
from kvstore_client.limits import check_namespace_name, encode_key
from kvstore_client.paging import pages
from kvstore_client.scope import Scope
from kvstore_client.table import AsyncTable
from kvstore_client.values import decode_value, encode_value
from kvstore_client.wire import ROW_HEADER_BYTES

T = TypeVar("T")
Isolation = Literal["read_uncommitted", "read_committed", "repeatable_read", "serializable"]
OpenTable = Callable[[str, Any], AsyncTable[Any]]

ISOLATION_LEVELS: tuple[Isolation, ...] = get_args(Isolation)
DEFAULT_LIFETIME = 30.0

_ROLLBACK_SECONDS = 1.0
_ALONE_BYTES = limits.MAX_VALUE_BYTES  # or with others it could take a batch over the request limit
_LEAVES_NO_TRACE = (Invalid, Denied, NotFound, Throttled)


class AsyncPart(Scope):
    """What the initiator and a participant that joined can both do."""

    def __init__(self, driver: Driver, open_table: OpenTable, timeout: float) -> None:
        self.driver = driver
        self.is_open = False
        self._open_table = open_table
        self._timeout = timeout
        self._id = self._handle = b""
        self._last_number = int(driver.random() * 2**52) << 10
        self._written_bytes = 0
        self._written_views: dict[TableView, None] = {}
        self._unsure_writes = 0
        self._failure: BaseException | None = None
        self._shared = False

    @property
    def handle(self) -> str:
        """Lets another service join. It is fit for an HTTP header, and gives access to no data."""
        self._require_open()
        self._shared = True
        return self._handle.hex()

    @overload
    def table(self, name: str) -> "AsyncTransactionTable[Any]": ...
    @overload
    def table(self, name: str, model: type[T]) -> "AsyncTransactionTable[T]": ...
    def table(self, name: str, model: Any = None) -> "AsyncTransactionTable[Any]":
        return AsyncTransactionTable(self, self._open_table(name, model))

    async def check_fence(self, fence: str) -> None:
        """The transaction commits only if the lock that gave this fence is still held."""
        await self.add(steps.Check.fence(fence))

    async def add(self, step: steps.Step) -> None:
        """Buffers one step of the kind that `kv.atomic` takes."""
        for name, encoded in steps.encode_steps([step]):
            if isinstance(step, steps.Publish | steps.Ack):
                await self._buffer(functools.partial(self._on_topic, name), encoded)
            else:
                await self._write(self._open_table(name, None), encoded)

    async def publish(
        self,
        topic: "str | steps.TypedTopic",
        value: Any,
        *,
        key: str | None = None,
        delay: float | None = None,
        headers: Mapping[str, str] | None = None,
        chain: str | None = None,
    ) -> None:
        """The message appears if the transaction commits, and only then."""
        await self.add(
            steps.Publish(topic, value, key=key, delay=delay, headers=headers, chain=chain)
        )

    async def ack(self, message: "steps.Received | str") -> None:
        """The commit raises DeliveryExpired unless the delivery is still this consumer's."""
        await self.add(steps.Ack(message))

    def detach(self) -> str:
        """Lets go without ending it. `resume` carries on from the secret that this returns."""
        self._require_open()
        self._require_sure()
        self.is_open = False
        return f"{self._handle.hex()}{self._id.hex()}"

    def resume(self, secret: str) -> Self:
        """In place of starting: takes over a detached one, with the same token, in any process."""
        both = _from_hex(secret, 32, "a transaction's secret")
        self._handle, self._id = both[:16], both[16:]
        self.is_open = self._shared = True
        return self

    def _opened(self, handle: bytes, participant_id: bytes) -> None:
        self._handle, self._id, self.is_open = handle, participant_id, True
        open_transactions.enter(self)

    def _require_open(self) -> None:
        if not self.is_open:
            raise Invalid("the transaction has ended" if self._id else "use it in a `with` block")

    def _require_sure(self) -> None:
        if isinstance(self._failure, Contention):
            raise Contention(str(self._failure))
        if self._unsure_writes:
            cause = f": {self._failure!r}" if self._failure else ", because it was not awaited"
            raise Aborted(f"a write in the transaction did not finish{cause}")

    def _call(self, verb: str, *arguments: Any, timeout: float | None = None) -> Awaitable[Any]:
        route = Route(verb, None, timeout or self._timeout, joins=True)
        return self.driver.submit(route, arguments, 0)

    def _on_table(self, verb: str, table: AsyncTable[Any], size: int, *rest: Any) -> Awaitable[Any]:
        self._require_open()
        few = verb == "tx_get" or len(rest[-1]) <= limits.MAX_KEYS_WHEN_JOINED
        joins = few and verb != "tx_scan" and size < _ALONE_BYTES
        route = Route(verb, table._view, self._timeout, joins=joins)
        return self.driver.submit(route, (self._id, *rest), size)

    def _on_topic(self, topic: str, size: int, number: int, each: Any) -> Awaitable[Any]:
        self._require_open()
        route = Route("tx_message", None, self._timeout, joins=True)
        return self.driver.submit(route, (self._id, number, topic, *each), size)

    async def _write(self, table: AsyncTable[Any], *each: steps.Encoded) -> None:
        await self._buffer(functools.partial(self._on_table, "tx_write", table), *each)
        self._written_views[table._view] = None

    async def _buffer(self, send: Callable[..., Awaitable[Any]], *each: steps.Encoded) -> None:
        size = sum(map(steps.size_of, each))
        self._last_number += 1
        self._unsure_writes += 1
        try:
            await send(size, self._last_number, each)
        except _LEAVES_NO_TRACE:
            self._unsure_writes -= 1
            raise
        except BaseException as error:
            self._failure = error
            raise
        self._unsure_writes -= 1
        self._written_bytes += size

    async def _give_up(self) -> None:
        """Best effort: what the leader never hears of fails, or times out, all the same."""
        if self.is_open:
            self.is_open = False
            with contextlib.suppress(KVStoreError):
                seconds = min(self._timeout, _ROLLBACK_SECONDS)
                await self._call("tx_leave", self._id, False, timeout=seconds)


class AsyncTransaction(AsyncPart):
    """Commits when its block ends, and rolls back if the block raises."""

    def __init__(
        self,
        driver: Driver,
        open_table: OpenTable,
        timeout: float,
        isolation: Isolation,
        lifetime: float,
        expect: Iterable[str],
        idempotency_key: str | None,
    ) -> None:
        super().__init__(driver, open_table, timeout)
        if isolation not in ISOLATION_LEVELS:
            raise Invalid(f"isolation must be one of {', '.join(ISOLATION_LEVELS)}")
        self._lifetime_ms = limits.milliseconds(lifetime, "lifetime")
        if lifetime > limits.MAX_TRANSACTION_SECONDS:
            raise Invalid(f"lifetime must be at most {limits.MAX_TRANSACTION_SECONDS} seconds")
        self._isolation = isolation
        self._expected: list[str] = []
        self.expect(*([expect] if isinstance(expect, str) else expect))
        self._idempotency_key = encode_idempotency_key(idempotency_key)
        self._ends_at = float("inf")
        self._result = b""
        self.revision: int | None = None
        """Of its writes, once they are committed."""
        self.published: list[int] = []
        """The ids of the messages that this token published in it, once they are committed."""
        self.repeated = False
        """Whether its idempotency key had been used already, so that it changed nothing."""

    def expect(self, *namespaces: str) -> None:
        """The commit fails unless each of these has joined and finished."""
        self._expected += map(check_namespace_name, namespaces)
        if len(self._expected) > limits.MAX_PARTICIPANTS:
            raise Invalid(f"a transaction can expect at most {limits.MAX_PARTICIPANTS} services")

    async def commit(self) -> int | None:
        """Returns the revision, or None if there was nothing to write."""
        self._require_open()
        try:
            self._require_sure()
        except KVStoreError:
            await self._give_up()
            raise
        if not (self._written_bytes or self._shared or self._expected or self._idempotency_key):
            await self._give_up()  # its reads were consistent when they were made
            return None
        self.is_open = False
        route = Route(
            "tx_commit", None, self._timeout, writes=True, joins=not self._idempotency_key
        )
        operation = (self._id, self._expected, self._idempotency_key, self._result)
        try:
            revision, rest = await self.driver.submit(route, operation, self._written_bytes)
        except Contention:
            if self.driver.now() > self._ends_at:
                lifetime = self._lifetime_ms / 1000
                raise Aborted(f"the transaction outlived its lifetime of {lifetime:g} s") from None
            raise
        if revision is None:
            self.repeated, self._result = True, rest
        else:
            self.revision, self.published = revision, rest
            steps.observe_revision(self._written_views, revision)
        return self.revision

    async def rollback(self, *, confirm: bool = False) -> None:
        """Raises nothing, unless told to `confirm` that the leader has heard."""
        if confirm and self.is_open:
            self.is_open = False
            with contextlib.suppress(Contention):  # it has ended already
                await self._call("tx_leave", self._id, False)
        await self._give_up()

    async def _start(self) -> None:
        if not self._id:
            await self._begin(None)

    async def _begin(self, unless_used: bytes | None) -> None:
        self._ends_at = self.driver.now() + self._lifetime_ms / 1000
        *ids, earlier = await self._call(
            "tx_begin", self._isolation, self._lifetime_ms, unless_used
        )
        if earlier is None:
            self._opened(*ids)
        else:
            self.repeated, self._result = True, earlier

    async def _stop(self, failed: bool) -> None:
        if self.is_open:
            await (self.rollback() if failed else self.commit())

    async def _run(self, function: Callable[[Any], Any]) -> Any:
        await self._begin(self._idempotency_key)
        if not self.repeated:
            async with self:
                result = function(self)
                result = await result if inspect.isawaitable(result) else result
                if self._idempotency_key is not None:
                    self._result = encode_value(result)
        return decode_value(self._result) if self.repeated else result


class AsyncParticipant(AsyncPart):
    """One call's share of another service's transaction. If its block raises, the whole fails."""

    def __init__(
        self, driver: Driver, open_table: OpenTable, timeout: float, handle: str, call: str | None
    ) -> None:
        super().__init__(driver, open_table, timeout)
        self._handle = _from_hex(handle, 16, "a transaction's handle")
        self._call_name = None if call is None else encode_key(call, "call's name", 256).decode()

    async def leave(self) -> None:
        """Says that this call's work is complete."""
        self._require_open()
        try:
            self._require_sure()
        except KVStoreError:
            await self._give_up()
            raise
        self.is_open = False
        await self._call("tx_leave", self._id, True)

    async def abort(self) -> None:
        """Makes the transaction fail."""
        await self._give_up()

    async def _start(self) -> None:
        if not self._id:
            joined = await self._call("tx_join", self._handle, self._last_number, self._call_name)
            self._opened(self._handle, joined)

    async def _stop(self, failed: bool) -> None:
        if self.is_open:
            await (self.abort() if failed else self.leave())


class AsyncTransactionTable(Generic[T]):
    """A strong table as a transaction sees it. Conditions and bounds are checked at commit."""

    def __init__(self, part: AsyncPart, table: AsyncTable[T]) -> None:
        self.name = table.name
        self._part = part
        self._table = table

    async def get(self, key: str, default: T | None = None) -> T | None:
        raw_key = encode_key(key)
        row = await self._part._on_table("tx_get", self._table, len(raw_key), raw_key)
        return default if row is None else self._table._decode(row[ROW_HEADER_BYTES:])

    async def entry(self, key: str) -> Entry[T] | None:
        """An uncommitted value has revision 0."""
        raw_key = encode_key(key)
        row = await self._part._on_table("tx_get", self._table, len(raw_key), raw_key)
        return None if row is None else self._table._entry(key, row)

    async def get_many(self, keys: Iterable[str]) -> dict[str, T]:
        """The values of those keys that exist."""
        names, raw_keys, size = encode_keys(keys)
        rows = await self._part._on_table("tx_get_many", self._table, size, raw_keys)
        decode, found = self._table._decode, zip(names, rows, strict=True)
        return {key: decode(row[ROW_HEADER_BYTES:]) for key, row in found if row is not None}

    async def scan(
        self,
        prefix: str = "",
        *,
        start: str | None = None,
        end: str | None = None,
        after: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> AsyncIterator[Entry[T]]:
        def fetch(page: Any) -> Awaitable[Any]:
            return self._part._on_table("tx_scan", self._table, 0, page)

        async for rows in pages(fetch, prefix, start, end, after, limit, reverse):
            for raw_key, row in rows:
                yield self._table._entry(raw_key.decode(errors="replace"), row)

    async def put(
        self,
        key: str,
        value: T,
        *,
        ttl: float | None = None,
        keep_ttl: bool = False,
        lease: steps.HasId | int | None = None,
        if_revision: int = ANY_REVISION,
        if_absent: bool = False,
        if_exists: bool = False,
    ) -> None:
        rest = (encode_ttl(ttl, keep_ttl), encode_condition(if_revision, if_absent, if_exists))
        step = steps.put_step(encode_key(key), self._table._encode(value), *rest, lease)
        await self._part._write(self._table, step)

    async def put_many(self, values: Mapping[str, T], *, ttl: float | None = None) -> None:
        pairs, _ = encode_pairs(values, self._table._encode, steps.STEP_FRAMING_BYTES)
        ttl_ms = encode_ttl(ttl)
        await self._part._write(self._table, *[steps.put_step(*pair, ttl_ms) for pair in pairs])

    async def delete(
        self, key: str, *, if_revision: int = ANY_REVISION, if_exists: bool = False
    ) -> None:
        step = steps.Delete(self.name, key, if_revision=if_revision, if_exists=if_exists)
        await self._part._write(self._table, step.encode())

    async def incr(
        self,
        key: str,
        by: int = 1,
        *,
        ttl: float | None = None,
        min: int | None = None,
        max: int | None = None,
    ) -> None:
        """Conflicts with no other increment, unless this transaction also reads the key."""
        step = steps.Incr(self.name, key, by, ttl=ttl, min=min, max=max)
        await self._part._write(self._table, step.encode())


async def transact(
    begin: Callable[[], AsyncTransaction], function: Callable[[Any], Any], backoff: Backoff
) -> Any:
    while True:
        transaction = begin()
        try:
            return await transaction._run(function)
        except Contention:
            # The function may have committed by itself, and met the Contention afterwards.
            committed = transaction.revision is not None or transaction.repeated
            if committed or not await backoff.wait():
                raise


def _from_hex(text: str, size: int, what: str) -> bytes:
    with contextlib.suppress(ValueError, TypeError):
        if len(raw := bytes.fromhex(text)) == size:
            return raw
    raise Invalid(f"that is not {what}")
