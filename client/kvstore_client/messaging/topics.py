"""A topic, and one of its consumer groups."""

import base64
import math
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar, Unpack

from kvstore_client import limits, steps
from kvstore_client.dispatch.batch import TableView
from kvstore_client.errors import Invalid
from kvstore_client.limits import check_group_name, check_integer, encode_key
from kvstore_client.messaging.calls import Calls, GroupSettings, encode_settings, encode_visibility
from kvstore_client.messaging.messages import (
    AsyncDelivery,
    AsyncMessage,
    DeadLetter,
    Progress,
    TopicInfo,
    Unfinished,
    standings,
    stored_fields,
)
from kvstore_client.models import ModelCodec
from kvstore_client.open_transactions import refuse_plain_write
from kvstore_client.values import decode_value, encode_value

D = TypeVar("D", bound=AsyncDelivery)
T = TypeVar("T")

_PAGE = limits.MAX_BATCH_OPERATIONS


class AsyncTopic(Generic[T]):
    def __init__(self, calls: Calls, name: str, model: type[T] | None) -> None:
        self.name, self._calls = name, calls
        codec = None if model is None else ModelCodec(model)
        self.encode: Callable[[T], bytes] = codec.encode if codec else encode_value
        self._decode: Callable[[bytes], T] = codec.decode if codec else decode_value

    async def publish(
        self,
        value: T,
        *,
        key: str | None = None,
        delay: float | None = None,
        headers: Mapping[str, str] | None = None,
        chain: str | None = None,
        idempotency_key: str | None = None,
    ) -> int:
        """Returns the message's id. Messages with one ordering `key` are handled in order."""
        step = steps.publish_step(self.encode(value), key, delay, headers, chain)
        if idempotency_key is not None:
            return (await self._publish_together([step], idempotency_key))[0]
        refuse_plain_write(self._calls.driver)
        message_id: int = await self._calls.join("publish", (self.name, step), steps.size_of(step))
        return message_id

    async def publish_many(
        self,
        values: Iterable[T],
        *,
        key: str | None = None,
        chain: str | None = None,
        idempotency_key: str | None = None,
    ) -> list[int]:
        """All of them, in order, or none."""
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise Invalid(f"publish_many takes a list of values, not one {type(values).__name__}")
        each = (steps.publish_step(self.encode(value), key, None, None, chain) for value in values)
        return await self._publish_together(each, idempotency_key)

    async def progress(self, message_id: int) -> Progress:
        """Which groups have finished a message that this namespace published."""
        check_integer(message_id, "a message's id", 1)
        finished, groups = await self._calls.read("message_progress", self.name, message_id)
        return Progress(finished, standings(groups))

    async def unfinished(
        self, *, older_than: float = 0, after: int = 0
    ) -> AsyncIterator[Unfinished[T]]:
        """The messages that some group has not finished, oldest first."""
        least_age = older_than and limits.check_seconds(older_than, "older_than")
        async for fields, groups in self._listed("list_unfinished", (), after):
            message: Unfinished[T] = Unfinished(*fields, standings(groups))  # type: ignore[call-arg]
            if message.age < least_age:
                return
            yield message

    async def info(self) -> TopicInfo:
        return TopicInfo.of(await self._calls.read("describe_topic", self.name))

    async def grant(self, namespace: str, *, subscribe: bool = True, publish: bool = False) -> None:
        """Sets what another namespace may do, in place of what it could before."""
        name = limits.check_namespace_name(namespace)
        await self._calls.write("grant_topic", self.name, name, bool(subscribe), bool(publish))

    async def revoke(self, namespace: str) -> None:
        """Its groups stay, and go on collecting messages until they are dropped."""
        await self.grant(namespace, subscribe=False)

    def group(self, name: str) -> "AsyncGroup[T]":
        """A handle on a group that exists."""
        return AsyncGroup(self, check_group_name(name))

    async def subscribe(self, group: str, **settings: Unpack[GroupSettings]) -> "AsyncGroup[T]":
        """Creates the group unless it exists. It gets every message from now on.

        A topic's first group also gets those that were published before it.
        """
        handle = self.group(group)
        await self._calls.write("subscribe", self.name, group, *encode_settings(**settings))
        return handle

    async def push(
        self, group: str, url: str, *, secret: str | None = None, **settings: Unpack[GroupSettings]
    ) -> str:
        """Subscribes an HTTP endpoint. Returns the signing secret, which only `secret` replaces."""
        rest = (*encode_settings(**settings), encode_push(url, secret))
        kept: str = await self._calls.write("subscribe", self.name, check_group_name(group), *rest)
        return kept

    async def _publish_together(self, each: Iterable[Any], key: str | None) -> list[int]:
        view, calls = TableView(self.name), self._calls
        named = ((view, step) for step in each)
        applied = await steps.apply_steps(calls.driver, named, calls.timeout, key)
        return [message_id for message_id in applied.results if message_id]

    async def _listed(
        self, verb: str, group: tuple[str, ...], after: int | None
    ) -> AsyncIterator[tuple[tuple[Any, ...], Any]]:
        while after is not None:
            question = (self.name, *group, check_integer(after, "after", 0), _PAGE)
            found, after, now_ms = await self._calls.read(verb, *question)
            for message_id, body, details in found:
                yield (*stored_fields(message_id, body, now_ms), self._decode), details


class AsyncGroup(Generic[T]):
    """Its members share the topic's messages."""

    def __init__(self, topic: AsyncTopic[T], name: str) -> None:
        self.name = name
        self._topic, self._calls = topic, topic._calls
        self._names = (topic.name, name)
        self._more_ready = False

    async def receive(
        self, most: int = 1, *, wait: float = 0, visibility: float | None = None
    ) -> list[AsyncMessage[T]]:
        """Up to `most` messages, waiting up to `wait` seconds for the first. Settle each."""
        most, now = min(check_integer(most, "most", 1), _PAGE), self._calls.driver.now
        deadline = now() + (wait and limits.check_seconds(wait, "wait"))
        visibility_ms = encode_visibility(visibility)
        while True:
            if await self._await_ready(most, max(deadline - now(), 0)) and (
                messages := await self._take(most, visibility_ms)
            ):
                return messages
            if now() >= deadline and not self._more_ready:
                return []

    async def ack_many(self, messages: Iterable[D]) -> list[D]:
        """Acknowledges them in one round trip, and returns those that had timed out."""
        refuse_plain_write(self._calls.driver)
        each, expired = list(messages), list[D]()
        for first in range(0, len(each), _PAGE):
            receipts = [message._settling() for message in each[first : first + _PAGE]]
            expired += [each[first + n] for n in await self._calls.write("ack_many", receipts)]
        return expired

    async def dead_letters(self, *, after: int = 0) -> AsyncIterator[DeadLetter[T]]:
        async for fields, details in self._topic._listed("list_dead_letters", (self.name,), after):
            yield DeadLetter(*fields, *details)

    async def replay(self, ids: Iterable[int] | None = None) -> int:
        """Gives these dead letters, or all, a fresh set of attempts. Returns how many."""
        if ids is None:
            ids = [letter.id async for letter in self.dead_letters()]
        return await self._change_dead("replay_dead_letters", ids)

    async def drop_dead_letters(self, ids: Iterable[int]) -> int:
        """Counts them as finished. Returns how many."""
        return await self._change_dead("drop_dead_letters", ids)

    async def drop(self) -> None:
        """Ends the group, and with it all that it has not finished."""
        await self._calls.write("drop_group", *self._names)

    async def _await_ready(self, most: int, wait: float) -> bool:
        if self._more_ready:
            return True
        wait = min(wait, limits.WATCH_POLL_SECONDS)
        question = (*self._names, most, math.ceil(wait * 1000))
        return bool(await self._calls.read("await_messages", *question, wait=wait))

    async def _take(self, most: int, visibility_ms: int | None) -> list[AsyncMessage[T]]:
        calls, topic, self._more_ready = self._calls, self._topic, False
        answer = await calls.write("take", *self._names, most, visibility_ms)
        *claim, self._more_ready, found, now_ms = answer
        return [
            AsyncMessage(
                calls,
                (*claim, message_id),
                stored_fields(message_id, body, now_ms),
                topic._decode,
                topic.name,
                attempt,
            )
            for message_id, body, attempt in found
        ]

    async def _change_dead(self, verb: str, ids: Iterable[int]) -> int:
        if not isinstance(ids, Iterable):
            raise Invalid(f"ids must be a list, not {type(ids).__name__}")
        checked, count = [check_integer(each, "a message's id", 1) for each in ids], 0
        for first in range(0, len(checked), _PAGE):
            count += await self._calls.write(verb, *self._names, checked[first : first + _PAGE])
        return count


def encode_push(url: str, secret: str | None) -> tuple[str, str, bool]:
    encode_key(url, "URL", 2048)
    if secret is not None:
        encode_key(secret, "secret", 256)
    new = secret or f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
    return url, new, secret is not None
