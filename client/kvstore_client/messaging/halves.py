"""Half messages: prepare one, commit your own database's transaction, then commit the message."""

from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

from kvstore_client import limits, steps
from kvstore_client.messaging.calls import Calls, GroupSettings, encode_settings
from kvstore_client.messaging.consumer import AsyncConsumer, resolved
from kvstore_client.messaging.messages import AsyncMessage, Stored
from kvstore_client.messaging.topics import AsyncGroup, AsyncTopic

DEFAULT_CHECK_AFTER = 6.0


@dataclass(frozen=True)
class Half:
    """An undecided half message."""

    id: str
    topic: str
    value: Any
    key: str | None
    headers: dict[str, str]
    age: float
    checks: int
    """Check-backs that have brought no decision."""
    parked: bool
    """Whether they have run out. It can still be decided, or resumed."""

    @classmethod
    def of(cls, message: Stored[Any] | AsyncMessage[Any], checks: int, parked: bool) -> "Half":
        found = message.headers
        headers = {name[1:]: text for name, text in found.items() if name[0] == " "}
        rest = (message.value, message.key, headers, message.age, checks, parked)
        return cls(found["id"], found["topic"], *rest)


class AsyncProducer:
    """A producer group. Any member may decide a half message, and the first decision is final."""

    def __init__(self, calls: Calls, name: str, **settings: Unpack[GroupSettings]) -> None:
        self.name, self._calls = limits.check_topic_name(name), calls
        self._settings = encode_settings(**settings)
        self._halves: AsyncTopic[Any] = AsyncTopic(calls, name + limits.HALVES_SUFFIX, None)
        self._opened = False

    async def prepare(
        self,
        topic: str | steps.TypedTopic,
        value: Any,
        *,
        id: str,
        key: str | None = None,
        delay: float | None = None,
        headers: Mapping[str, str] | None = None,
        chain: str | None = None,
        check_after: float = DEFAULT_CHECK_AFTER,
    ) -> None:
        """Stores a message that nobody gets yet. A check-back looks `id` up in your database."""
        message = steps.Publish(topic, value, key=key, delay=delay, headers=headers, chain=chain)
        ((name, step),) = steps.encode_steps([message])
        after_ms = limits.milliseconds(check_after, "check_after", limits.MAX_DELAY_SECONDS)
        await self._change("prepare_half", id, steps.size_of(step), name, step, after_ms)

    async def commit(self, id: str) -> int:
        """Publishes it, and returns its id in the topic. Raises AlreadyDecided if rolled back."""
        message_id: int = await self._change("decide_half", id, 0, True)
        return message_id

    async def rollback(self, id: str) -> None:
        """Raises AlreadyDecided if it was committed."""
        await self._change("decide_half", id, 0, False)

    def check(self, function: Callable[[Half], Any], *, concurrency: int = 1) -> AsyncConsumer:
        """A decorator. `function(half)` returns True to commit, False to roll back, or None."""

        async def answer(message: AsyncMessage[Any]) -> None:
            half = Half.of(message, message.attempt - 1, False)
            verdict = await resolved(function(half))
            if verdict is None:
                await message.retry("the producer could not tell yet")
            else:
                message.hand_over()
                await (self.commit(half.id) if verdict else self.rollback(half.id))

        return AsyncConsumer(self._calls.driver, self.check_backs, answer, concurrency)

    async def check_backs(self) -> AsyncGroup[Any]:
        """The group whose messages are the check-backs, for receiving them by hand."""
        if not self._opened:
            await self._calls.write("open_producer", self.name, "", *self._settings)
            self._opened = True
        return self._halves.group(self.name)

    async def undecided(self) -> AsyncIterator[Half]:
        """Oldest first, the parked among them."""
        await self.check_backs()
        async for message in self._halves.unfinished():
            state, checks = message.groups[self.name]
            yield Half.of(message, checks, state == "dead")

    async def resume(self) -> int:
        """Starts the check-backs of every parked message afresh. Returns how many."""
        return await (await self.check_backs()).replay()

    async def drop(self) -> None:
        """Forgets the group and its decisions. Refused while any message is undecided."""
        await self._calls.write("drop_topic", self._halves.name)
        self._opened = False

    async def _change(self, verb: str, half_id: str, size_bytes: int, *rest: Any) -> Any:
        raw_id = limits.encode_key(half_id, "half message's id", limits.MAX_IDEMPOTENCY_KEY_BYTES)
        await self.check_backs()
        return await self._calls.join(verb, (self.name, half_id, *rest), size_bytes + len(raw_id))
