"""Producers and consumers that die at every step, and still each message takes effect once.

A consumer appends the message to a list for its group and key, in the transaction that
acknowledges it. To die is to walk away: from an open transaction, from a prepared half message,
or from a delivery, sometimes to come back after its timeout and try to commit.
"""

import asyncio
import contextlib
from typing import Any

from kvstore_chaos.checkers import Limits, Verdict
from kvstore_chaos.checkers.models.messages import check_messages
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import NAMESPACE, TABLE, Process, Stage, Workload, within
from kvstore_client import Aborted, AsyncClient, Conflict, OutcomeUnknown, Unavailable
from kvstore_client.messaging import AsyncMessage, AsyncProducer, GroupSettings, Half
from kvstore_client.transactions import AsyncTransaction

_TOPIC = f"{NAMESPACE}.events"
_PRODUCER = f"{NAMESPACE}.producer"
_GROUPS = ("a", "b")
_KEYS = 16
_VISIBILITY = 0.3
_SETTINGS = GroupSettings(visibility=_VISIBILITY, retry=[0.1], max_attempts=3)
_FAULTS = (Conflict, OutcomeUnknown, Unavailable)
_DRAIN_SECONDS = 60


class Messages(Workload):
    name = "messages"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._own_database: dict[str, bool] = {}
        """The producers' other database: whether each half's local transaction committed."""

    async def set_up(self) -> None:
        await super().set_up()
        admin = self.stage.admin
        await admin.create_topic(_TOPIC)
        await admin.producer(_PRODUCER, **_SETTINGS).check_backs()
        for group in _GROUPS:
            await admin.topic(_TOPIC).subscribe(group, **_SETTINGS)

    async def step(self, process: Process) -> None:
        choice, group = self.random.random(), self.random.choice(_GROUPS)
        with contextlib.suppress(*_FAULTS):
            if choice < 0.35:
                await self._produce(process)
            elif choice < 0.42:
                await self._answer_check_backs(process)
            elif choice < 0.45:
                await process.client.topic(_TOPIC).group(group).replay()
            else:
                await self._consume(process, group, mortal=True)

    async def finish(self, process: Process) -> None:
        client = process.client

        async def drained() -> bool:
            await self._producer(process).resume()
            await self._answer_check_backs(process)
            for group in _GROUPS:
                await client.topic(_TOPIC).group(group).replay()
                while await self._consume(process, group, mortal=False):
                    pass
            return not any(topic.messages for topic in await client.list_topics(NAMESPACE))

        await within(_DRAIN_SECONDS, drained)  # what is still stuck then shows as lost
        for key in (f"k{number}" for number in range(_KEYS)):
            with self.attempt(process, "read", key=key, must=True) as read:
                table = client.table(TABLE)
                read.value = {group: await table.get(f"{group}/{key}", []) for group in _GROUPS}

    def check(self, history: History, limits: Limits) -> Verdict:
        return check_messages(history, limits)

    async def _produce(self, process: Process) -> None:
        key, value, choice = f"k{self.random.randrange(_KEYS)}", self.unique(), self.random.random()
        if choice < 0.3:
            await self._produce_half(process, key, value)
            return
        with self.attempt(process, "publish", value, key=key):
            if choice < 0.6:
                delay = self.random.choice([None, None, 0.2])
                await process.client.topic(_TOPIC).publish(value, key=key, delay=delay)
                return
            async with process.client.transaction(lifetime=2) as tx:
                await tx.publish(_TOPIC, value, key=key)
                await tx.table(TABLE).put("last", value, if_absent=choice < 0.7)
                if choice > 0.95:
                    tx.detach()
                if choice > 0.9:
                    raise Aborted("the producer gave up, or died")

    async def _produce_half(self, process: Process, key: str, value: int) -> None:
        producer, half_id, dies = self._producer(process), str(value), self.random.random() < 0.4
        recorder = self.stage.recorder
        recorder.invoke(process.number, "publish", value, key=key, node=process.node)
        with contextlib.suppress(*_FAULTS):
            await producer.prepare(_TOPIC, value, id=half_id, key=key, check_after=0.1)
            await asyncio.sleep(self.random.choice([0, 0, 0.2]))
            self._own_database.setdefault(half_id, self.random.random() < 0.7)
        if not self._own_database.setdefault(half_id, False):
            recorder.fail(process.number, error="rolled back")
            if not dies:
                await producer.rollback(half_id)
            return
        # The message is owed from here on, but its place in the order is that of its commit.
        with contextlib.suppress(*_FAULTS):
            if not dies:
                await producer.commit(half_id)
                recorder.ok(process.number)
                return
        recorder.info(process.number, error="left to a check-back")
        recorder.invoke(process.number, "owe", value, key=key, node=process.node)
        recorder.ok(process.number)

    async def _answer_check_backs(self, process: Process) -> None:
        producer = self._producer(process)
        for message in await (await producer.check_backs()).receive(10):
            half = Half.of(message, 0, False)
            committed = self._own_database.setdefault(half.id, False)  # which bars a late commit
            await (producer.commit(half.id) if committed else producer.rollback(half.id))

    async def _consume(self, process: Process, group: str, mortal: bool) -> bool:
        client = process.client
        messages = await client.topic(_TOPIC).group(group).receive(4, wait=0.05)
        for message in messages:
            with self.attempt(process, "deliver", message.value, key=message.key):
                fate = self.random.random() if mortal else 1
                if fate < 0.05:
                    continue
                if fate < 0.12:
                    await message.retry("the handler failed")
                    continue
                if fate < 0.16:
                    await asyncio.sleep(2 * _VISIBILITY)
                await _apply(client, group, message)
        return bool(messages)

    def _producer(self, process: Process) -> AsyncProducer:
        producer: AsyncProducer = process.memory.setdefault(
            "producer", process.client.producer(_PRODUCER)
        )
        return producer


async def _apply(client: AsyncClient, group: str, message: AsyncMessage[Any]) -> None:
    async def append(tx: AsyncTransaction) -> None:
        effects, key = tx.table(TABLE), f"{group}/{message.key}"
        await effects.put(key, [*(await effects.get(key) or []), message.value])
        await tx.ack(message)

    await client.transact(append)
