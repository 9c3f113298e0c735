"""Reliable messages: the client's entry points. docs/messages.md is the manual."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast, overload

from kvstore_client.backoff import Backoff
from kvstore_client.errors import (
    AlreadyDecided,
    DeliveryExpired,
    GroupNotFound,
    Invalid,
    TopicNotFound,
)
from kvstore_client.limits import (
    check_namespace_name,
    check_table_name,
    check_topic_name,
    encode_key,
)
from kvstore_client.messaging import idempotency
from kvstore_client.messaging.calls import Calls, GroupSettings, optional_count
from kvstore_client.messaging.consumer import AsyncConsumer, resolved
from kvstore_client.messaging.copies import AsyncCopy
from kvstore_client.messaging.halves import AsyncProducer, Half
from kvstore_client.messaging.messages import (
    AsyncDelivery,
    AsyncMessage,
    DeadLetter,
    GroupInfo,
    Progress,
    Standing,
    TopicInfo,
    Unfinished,
)
from kvstore_client.messaging.topics import AsyncGroup, AsyncTopic
from kvstore_client.steps import Ack, Publish, parse_receipt
from kvstore_client.table import AsyncTable
from kvstore_client.transactions import AsyncTransaction, AsyncTransactionTable

if TYPE_CHECKING:
    from kvstore_client.client import AsyncClient

__all__ = [
    "Ack",
    "AlreadyDecided",
    "AsyncConsumer",
    "AsyncCopy",
    "AsyncDelivery",
    "AsyncGroup",
    "AsyncMessage",
    "AsyncMessaging",
    "AsyncProducer",
    "AsyncTopic",
    "DeadLetter",
    "DeliveryExpired",
    "GroupInfo",
    "GroupNotFound",
    "GroupSettings",
    "Half",
    "Progress",
    "Publish",
    "Standing",
    "TopicInfo",
    "TopicNotFound",
    "Unfinished",
]

R = TypeVar("R")
T = TypeVar("T")


class AsyncMessaging:
    """The part of `AsyncClient` that deals in messages."""

    @property
    def _client(self) -> "AsyncClient":
        return cast("AsyncClient", self)

    @cached_property
    def _calls(self) -> Calls:
        return Calls(self._client._driver, self._client._timeout)

    # Topics

    async def create_topic(
        self,
        name: str,
        *,
        max_messages: int | None = None,
        max_bytes: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Past either limit on what is unfinished, publishing raises Throttled."""
        await self._create_topic(name, False, max_messages, max_bytes, timeout)

    async def ensure_topic(
        self,
        name: str,
        *,
        max_messages: int | None = None,
        max_bytes: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Creates the topic unless it exists, and sets the limits that are given. Safe to race."""
        await self._create_topic(name, True, max_messages, max_bytes, timeout)

    async def list_topics(
        self, namespace: str | None = None, *, timeout: float | None = None
    ) -> list[TopicInfo]:
        """The topics that this token owns, in name order."""
        only = None if namespace is None else check_namespace_name(namespace)
        return [
            TopicInfo.of(each)
            for each in await self._calls.within(timeout).read("list_topics", only)
        ]

    async def drop_topic(self, name: str, *, timeout: float | None = None) -> None:
        """With its groups and its messages."""
        await self._calls.within(timeout).write("drop_topic", check_topic_name(name))

    @overload
    def topic(self, name: str, *, timeout: float | None = None) -> AsyncTopic[Any]: ...
    @overload
    def topic(
        self, name: str, model: type[T] | None, *, timeout: float | None = None
    ) -> AsyncTopic[T]: ...
    def topic(
        self, name: str, model: Any = None, *, timeout: float | None = None
    ) -> AsyncTopic[Any]:
        """A handle on `namespace.topic`, typed by a dataclass or pydantic model if one is given."""
        return AsyncTopic(self._calls.within(timeout), check_topic_name(name), model)

    # Consuming and producing

    def consumer(
        self,
        topic: str,
        group: str,
        *,
        model: type[Any] | None = None,
        concurrency: int = 1,
        transactional: bool = False,
        **settings: Unpack[GroupSettings],
    ) -> Callable[[Callable[..., Any]], AsyncConsumer]:
        """A decorator for `handler(message)`, or if `transactional` for `handler(message, tx)`.

        What that writes and publishes through `tx` commits with the acknowledgement, exactly once.
        """
        subscribe = partial(self.topic(topic, model).subscribe, group, **settings)

        def decorate(handler: Callable[..., Any]) -> AsyncConsumer:
            handle = partial(self._handle_in_transaction, handler) if transactional else handler
            return AsyncConsumer(self._calls.driver, subscribe, handle, concurrency)

        return decorate

    def delivery(self, receipt: str) -> AsyncDelivery:
        """Settles or extends a message that was received elsewhere."""
        return AsyncDelivery(self._calls, parse_receipt(receipt))

    def producer(self, name: str, **settings: Unpack[GroupSettings]) -> AsyncProducer:
        """The group `namespace.name`, for half messages. The settings pace its check-backs."""
        return AsyncProducer(self._calls, name, **settings)

    async def allow_push(
        self, namespace: str, bases: Iterable[str], *, timeout: float | None = None
    ) -> None:
        """For the admin: sets the base URLs that the namespace's subscriptions may call."""
        if isinstance(bases, str):
            raise Invalid("bases must be a list of URLs, not one str")
        urls = [encode_key(base, "base URL", 2048).decode() for base in bases]
        await self._calls.within(timeout).write(
            "allow_endpoints", check_namespace_name(namespace), urls
        )

    async def list_allowed_push(self, namespace: str, *, timeout: float | None = None) -> list[str]:
        return list(
            await self._calls.within(timeout).read(
                "list_endpoints", check_namespace_name(namespace)
            )
        )

    # Change capture

    async def capture(self, table: str, topic: str | None, *, timeout: float | None = None) -> None:
        """Publishes each change of a strong table to the topic, with the change. None stops it."""
        name = None if topic is None else check_topic_name(topic)
        await self._calls.within(timeout).write("capture", check_table_name(table), name)

    def keep_copy(
        self, source: str, *, topic: str, into: str, reconcile_every: float | None = None
    ) -> AsyncCopy:
        """Await it or use `async with`: keeps the table `into` equal to `source`."""
        table = self._client.table
        return AsyncCopy(table(source), self.topic(topic), table(into), reconcile_every)

    # Idempotency

    async def once(
        self,
        table: str,
        key: str,
        function: Callable[[AsyncTransaction], Awaitable[R] | R],
        *,
        request: Any = None,
        ttl: float = idempotency.DEFAULT_KEPT,
        wait: float = 60.0,
    ) -> R:
        """Runs `function(tx)` once for the key, and gives its result to duplicates for `ttl`.

        One that comes meanwhile waits up to `wait`. One with another `request` is Invalid.
        """
        result: R = await idempotency.once(self._client, table, key, function, request, ttl, wait)
        return result

    async def transition(
        self,
        table: AsyncTable[Any] | AsyncTransactionTable[Any],
        key: str,
        source: str | Iterable[str],
        target: str,
        *,
        field: str = "state",
        changes: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Moves a record's `field` from a `source` state to `target`, together with `changes`.

        False if it is there already. From any other state it raises ConditionFailed.
        """
        rest = (
            field,
            changes or {},
            Backoff(self._calls.driver, self._calls.within(timeout).timeout),
        )
        return await idempotency.transition(table, key, source, target, *rest)

    async def _create_topic(
        self,
        name: str,
        exist_ok: bool,
        max_messages: int | None,
        max_bytes: int | None,
        timeout: float | None,
    ) -> None:
        room = (
            optional_count(max_messages, "max_messages"),
            optional_count(max_bytes, "max_bytes"),
        )
        await self._calls.within(timeout).write(
            "create_topic", check_topic_name(name), exist_ok, *room
        )

    async def _handle_in_transaction(
        self, handler: Callable[..., Any], message: AsyncMessage[Any]
    ) -> None:
        async def handle(tx: AsyncTransaction) -> None:
            message.settled = False  # an earlier try's acknowledgement went with its transaction
            await resolved(handler(message, tx))
            if message.failed:
                await tx.rollback()  # it will come again, or has been given up on
            elif not message.settled:
                await tx.ack(message)

        await self._client.transact(handle)
