"""The blocking forms of topics, messages, consumers and producers."""

import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, Unpack, overload

from kvstore_client.blocking_scopes import BlockingScope, Transaction
from kvstore_client.messaging import AsyncMessaging
from kvstore_client.messaging.calls import GroupSettings
from kvstore_client.messaging.consumer import AsyncConsumer
from kvstore_client.messaging.copies import AsyncCopy
from kvstore_client.messaging.halves import AsyncProducer, Half
from kvstore_client.messaging.messages import AsyncDelivery
from kvstore_client.messaging.topics import AsyncGroup, AsyncTopic
from kvstore_client.wrapping import blocking, blocking_iterator, finish, same

R = TypeVar("R")
T = TypeVar("T")


class _Wrapper:
    def __init__(self, inner: Any) -> None:
        self._inner = inner


class Delivery(_Wrapper):
    receipt = same[str]()
    settled = same[bool]()
    hand_over = same[Callable[[], str]]()
    ack = blocking(AsyncDelivery.ack)
    retry = blocking(AsyncDelivery.retry)
    reject = blocking(AsyncDelivery.reject)
    release = blocking(AsyncDelivery.release)
    extend = blocking(AsyncDelivery.extend)


class Message(Delivery, Generic[T]):
    id = same[int]()
    topic = same[str]()
    key = same[str | None]()
    headers = same[dict[str, str]]()
    age = same[float]()
    attempt = same[int]()

    @property
    def value(self) -> T:
        value: T = self._inner.value
        return value

    def __repr__(self) -> str:
        return repr(self._inner)


class Group(_Wrapper, Generic[T]):
    name = same[str]()
    dead_letters = blocking_iterator(AsyncGroup[T].dead_letters)
    replay = blocking(AsyncGroup[T].replay)
    drop_dead_letters = blocking(AsyncGroup[T].drop_dead_letters)
    drop = blocking(AsyncGroup[T].drop)

    def receive(
        self, most: int = 1, *, wait: float = 0, visibility: float | None = None
    ) -> list[Message[T]]:
        """Up to `most` messages, waiting up to `wait` seconds for the first. Settle each."""
        received = finish(self._inner.receive(most, wait=wait, visibility=visibility))
        return [Message(message) for message in received]

    def ack_many(self, messages: Iterable[Message[T]]) -> list[Message[T]]:
        """Acknowledges them in one round trip, and returns those that had timed out."""
        wrappers = {message._inner: message for message in messages}
        return [wrappers[expired] for expired in finish(self._inner.ack_many(wrappers))]


class Topic(_Wrapper, Generic[T]):
    name = same[str]()
    encode = same[Callable[[Any], bytes]]()
    publish = blocking(AsyncTopic[T].publish)
    publish_many = blocking(AsyncTopic[T].publish_many)
    progress = blocking(AsyncTopic[T].progress)
    unfinished = blocking_iterator(AsyncTopic[T].unfinished)
    info = blocking(AsyncTopic[T].info)
    grant = blocking(AsyncTopic[T].grant)
    revoke = blocking(AsyncTopic[T].revoke)
    push = blocking(AsyncTopic[T].push)

    def group(self, name: str) -> Group[T]:
        return Group(self._inner.group(name))

    def subscribe(self, group: str, **settings: Unpack[GroupSettings]) -> Group[T]:
        """Creates the group unless it exists."""
        return Group(finish(self._inner.subscribe(group, **settings)))


class Consumer(BlockingScope):
    """`run()` serves until stopped, and `with consumer:` during a block. Handlers get threads."""

    error = same[Exception | None]()
    request_stop = same[Callable[[], None]]()
    stop = blocking(AsyncConsumer.stop)

    def run(self) -> None:
        """Until `stop`, Ctrl-C or SIGTERM, after which it lets its handlers finish."""
        takes_signal = (
            threading.current_thread() is threading.main_thread()
            and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        )
        if takes_signal:
            signal.signal(signal.SIGTERM, lambda *_: self._inner.request_stop())
        try:
            finish(self._inner.run())
        finally:
            if takes_signal:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Producer(_Wrapper):
    name = same[str]()
    prepare = blocking(AsyncProducer.prepare)
    commit = blocking(AsyncProducer.commit)
    rollback = blocking(AsyncProducer.rollback)
    undecided = blocking_iterator(AsyncProducer.undecided)
    resume = blocking(AsyncProducer.resume)
    drop = blocking(AsyncProducer.drop)

    def check(self, function: Callable[[Half], bool | None], *, concurrency: int = 1) -> Consumer:
        """A decorator. `function(half)` returns True to commit, False to roll back, or None."""
        return Consumer(self._inner.check(function, concurrency=concurrency))

    def check_backs(self) -> Group[Any]:
        return Group(finish(self._inner.check_backs()))


class Copy(BlockingScope):
    reconcile = blocking(AsyncCopy.reconcile)
    stop = blocking(AsyncCopy.stop)


class Messaging:
    """The part of `Client` that deals in messages."""

    _inner: Any

    create_topic = blocking(AsyncMessaging.create_topic)
    ensure_topic = blocking(AsyncMessaging.ensure_topic)
    list_topics = blocking(AsyncMessaging.list_topics)
    drop_topic = blocking(AsyncMessaging.drop_topic)
    allow_push = blocking(AsyncMessaging.allow_push)
    list_allowed_push = blocking(AsyncMessaging.list_allowed_push)
    capture = blocking(AsyncMessaging.capture)

    @overload
    def topic(self, name: str, *, timeout: float | None = None) -> Topic[Any]: ...
    @overload
    def topic(
        self, name: str, model: type[T] | None, *, timeout: float | None = None
    ) -> Topic[T]: ...
    def topic(self, name: str, model: Any = None, *, timeout: float | None = None) -> Topic[Any]:
        """A handle on `namespace.topic`, typed by a dataclass or pydantic model if one is given."""
        return Topic(self._inner.topic(name, model, timeout=timeout))

    def consumer(
        self, topic: str, group: str, **options: Any
    ) -> Callable[[Callable[..., Any]], Consumer]:
        """A decorator for `handler(message)`, or if `transactional` for `handler(message, tx)`.

        The options are `model`, `concurrency`, `transactional` and the group's settings.
        """
        decorate = self._inner.consumer(topic, group, **options)
        return lambda handler: Consumer(
            decorate(lambda message, *tx: handler(Message(message), *map(Transaction, tx)))
        )

    def delivery(self, receipt: str) -> Delivery:
        """Settles or extends a message that was received elsewhere."""
        return Delivery(self._inner.delivery(receipt))

    def producer(self, name: str, **settings: Unpack[GroupSettings]) -> Producer:
        """The group `namespace.name`, for half messages. The settings pace its check-backs."""
        return Producer(self._inner.producer(name, **settings))

    def keep_copy(
        self, source: str, *, topic: str, into: str, reconcile_every: float | None = None
    ) -> Copy:
        """Loads the table `into` from `source`, then keeps it equal from background threads."""
        copy = self._inner.keep_copy(
            source, topic=topic, into=into, reconcile_every=reconcile_every
        )
        return Copy(copy).__enter__()

    def once(self, table: str, key: str, function: Callable[[Transaction], R], **options: Any) -> R:
        """Runs `function(tx)` once for the key. The options are `request`, `ttl` and `wait`."""
        work = self._inner.once(table, key, lambda tx: function(Transaction(tx)), **options)
        result: R = finish(work)
        return result

    def transition(
        self, table: Any, key: str, source: str | Iterable[str], target: str, **options: Any
    ) -> bool:
        """Moves a record's `field` from a `source` state to `target`, together with `changes`."""
        return bool(finish(self._inner.transition(table._inner, key, source, target, **options)))
