"""A message as its consumer holds it, and what can be read about topics and their messages."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from kvstore_client import limits
from kvstore_client.messaging.calls import Calls, encode_gap, encode_visibility
from kvstore_client.open_transactions import refuse_plain_write

T = TypeVar("T")


@dataclass(frozen=True)
class GroupInfo:
    name: str
    unfinished: int
    ready: int
    in_flight: int
    dead: int
    visibility: float
    retry: list[float]
    max_attempts: int
    url: str | None
    """Where it is pushed to."""


@dataclass(frozen=True)
class TopicInfo:
    name: str
    messages: int
    """Those that some group has not finished."""
    size_bytes: int
    max_messages: int
    max_bytes: int
    subscribers: list[str]
    publishers: list[str]
    captures: list[str]
    """The tables whose changes it gets."""
    groups: list[GroupInfo]

    @classmethod
    def of(cls, described: dict[str, Any]) -> "TopicInfo":
        groups = [GroupInfo(**each) for each in described.pop("groups")]
        return cls(**described, groups=groups)


class Standing(NamedTuple):
    state: Literal["pending", "dead", "finished"]
    failed_attempts: int


@dataclass(frozen=True)
class Progress:
    finished: bool
    groups: dict[str, Standing]


@dataclass
class Stored(Generic[T]):
    """A message in a listing."""

    id: int
    key: str | None
    headers: dict[str, str]
    age: float
    """Seconds since it was published."""
    _raw: bytes = field(repr=False)
    _decode: Callable[[bytes], T] = field(repr=False, compare=False)

    @property
    def value(self) -> T:
        """Decoded when asked for, so that one bad message hides no others."""
        return self._decode(self._raw)


@dataclass
class Unfinished(Stored[T]):
    groups: dict[str, Standing]


@dataclass
class DeadLetter(Stored[T]):
    attempts: int
    error: str


def stored_fields(message_id: int, body: list[Any], now_ms: int) -> tuple[Any, ...]:
    value, key, headers, published_ms = body
    age = max(now_ms - published_ms, 0) / 1000
    return message_id, key.decode(errors="replace") or None, headers, age, value


def standings(groups: dict[str, list[Any]]) -> dict[str, Standing]:
    return {name: Standing(*standing) for name, standing in groups.items()}


class AsyncDelivery:
    """The right to settle one message. Once it has timed out, each call raises DeliveryExpired."""

    def __init__(self, calls: Calls, receipt: tuple[int, ...]) -> None:
        self._calls, self._receipt = calls, receipt
        self.settled = False
        """Whether this process has tried to settle it."""
        self.failed = False
        """Whether that was by retrying, rejecting or releasing it."""

    @property
    def receipt(self) -> str:
        """For `kv.delivery` in another process, with the same namespace's token."""
        return "-".join(map(str, self._receipt))

    def hand_over(self) -> str:
        self.settled = True
        return self.receipt

    async def ack(self) -> None:
        """The group has finished it. Inside a transaction, use `tx.ack(message)`."""
        refuse_plain_write(self._calls.driver)
        await self._calls.join("ack", self._settling())

    async def retry(self, error: str = "", *, delay: float | None = None) -> None:
        """The attempt failed. The next comes after `delay`, or by the group's schedule."""
        await self._fail("retry", error, None if delay is None else encode_gap(delay))

    async def reject(self, error: str = "") -> None:
        """Makes it a dead letter at once."""
        await self._fail("reject", error, None)

    async def release(self) -> None:
        """Gives it back untried, which counts as no attempt."""
        await self._fail("release", "", None)

    async def extend(self, seconds: float | None = None) -> None:
        """It now times out this long from now, or the group's `visibility`."""
        await self._calls.join("extend", (self._receipt, encode_visibility(seconds)))

    def _settling(self) -> tuple[int, ...]:
        self.settled = True
        return self._receipt

    async def _fail(self, how: str, error: str, gap_ms: int | None) -> None:
        self.settled, self.failed, text = True, True, limits.error_text(str(error))
        await self._calls.join("fail", (self._receipt, how, text, gap_ms), 4 * len(text))


class AsyncMessage(AsyncDelivery, Generic[T]):
    id: int
    key: str | None
    headers: dict[str, str]
    age: float
    """Seconds from its publishing to this delivery."""

    def __init__(
        self,
        calls: Calls,
        receipt: tuple[int, ...],
        fields: tuple[Any, ...],
        decode: Callable[[bytes], T],
        topic: str,
        attempt: int,
    ) -> None:
        super().__init__(calls, receipt)
        self.id, self.key, self.headers, self.age, self._raw = fields
        self._decode, self.topic, self.attempt = decode, topic, attempt

    @property
    def value(self) -> T:
        """Decoded when asked for, so that a bad one fails its own handler and no other."""
        return self._decode(self._raw)

    def __repr__(self) -> str:
        return f"<message {self.id} of {self.topic}, attempt {self.attempt}>"
