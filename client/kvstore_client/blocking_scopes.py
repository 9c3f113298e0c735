"""The blocking forms of transactions, watches, leases and locks."""

from typing import Any, Generic, Self, TypeVar, overload

from kvstore_client.coordination import AsyncLock, AsyncRegistration
from kvstore_client.leases import AsyncLease
from kvstore_client.scope import Scope
from kvstore_client.transactions import (
    AsyncPart,
    AsyncParticipant,
    AsyncTransaction,
    AsyncTransactionTable,
)
from kvstore_client.watch import AsyncWatch, Event
from kvstore_client.wrapping import blocking, blocking_iterator, finish, same

T = TypeVar("T")


class BlockingScope:
    def __init__(self, inner: Scope) -> None:
        self._inner: Any = inner

    def __enter__(self) -> Self:
        finish(self._inner.__aenter__())
        return self

    def __exit__(self, *failure: Any) -> None:
        finish(self._inner.__aexit__(*failure))


class TransactionTable(Generic[T]):
    def __init__(self, inner: AsyncTransactionTable[T]) -> None:
        self._inner = inner
        self.name = inner.name

    get = blocking(AsyncTransactionTable[T].get)
    entry = blocking(AsyncTransactionTable[T].entry)
    get_many = blocking(AsyncTransactionTable[T].get_many)
    put_many = blocking(AsyncTransactionTable[T].put_many)
    scan = blocking_iterator(AsyncTransactionTable[T].scan)
    put = blocking(AsyncTransactionTable[T].put)
    delete = blocking(AsyncTransactionTable[T].delete)
    incr = blocking(AsyncTransactionTable[T].incr)


class Part(BlockingScope):
    @overload
    def table(self, name: str) -> TransactionTable[Any]: ...
    @overload
    def table(self, name: str, model: type[T]) -> TransactionTable[T]: ...
    def table(self, name: str, model: Any = None) -> TransactionTable[Any]:
        return TransactionTable(self._inner.table(name, model))

    def begin(self) -> Self:
        """For use without `with`."""
        return self.__enter__()

    handle = same[str]()
    is_open = same[bool]()
    add = blocking(AsyncPart.add)
    publish = blocking(AsyncPart.publish)
    ack = blocking(AsyncPart.ack)
    check_fence = blocking(AsyncPart.check_fence)

    def detach(self) -> str:
        return AsyncPart.detach(self._inner)

    def resume(self, secret: str) -> Self:
        self._inner.resume(secret)
        return self


class Transaction(Part):
    revision = same[int | None]()
    published = same[list[int]]()
    repeated = same[bool]()
    commit = blocking(AsyncTransaction.commit)
    rollback = blocking(AsyncTransaction.rollback)

    def expect(self, *namespaces: str) -> None:
        self._inner.expect(*namespaces)


class Participant(Part):
    leave = blocking(AsyncParticipant.leave)
    abort = blocking(AsyncParticipant.abort)


class Watch(BlockingScope, Generic[T]):
    position = same[Any]()
    caught_up = same[bool]()
    poll = blocking(AsyncWatch[T].poll)
    batches = blocking_iterator(AsyncWatch[T].batches)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event[T]:
        try:
            return finish(AsyncWatch.__anext__(self._inner))
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        self._inner.close()


class Lease(BlockingScope):
    id = same[int]()
    ttl = same[float]()
    remaining = same[float]()
    alive = same[bool]()
    ended = same[bool]()
    renew = blocking(AsyncLease.renew)
    revoke = blocking(AsyncLease.revoke)

    def stop_renewing(self) -> None:
        self._inner.stop_renewing()


class Lock(BlockingScope):
    name = same[str]()
    held = same[bool]()
    token = same[int]()
    fence = same[str]()
    acquire = blocking(AsyncLock.acquire)
    release = blocking(AsyncLock.release)
    holder = blocking(AsyncLock.holder)
    holders = blocking_iterator(AsyncLock.holders)

    @property
    def lease(self) -> Lease | None:
        return None if self._inner.lease is None else Lease(self._inner.lease)


class Registration(BlockingScope):
    close = blocking(AsyncRegistration.close)
