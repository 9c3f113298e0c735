"""Messages that are each published, received and acknowledged."""

import asyncio
import itertools
import time
from collections import deque
from dataclasses import dataclass

from kvstore_bench.load import Dataset, Workload
from kvstore_bench.results import Sample
from kvstore_bench.systems import CALL_SECONDS, BenchError, System
from kvstore_client.messaging import AsyncGroup, AsyncTopic

_TOPIC = "bench.messages"
_CONSUMERS = 2
_FILLED_AT_ONCE = 1000


@dataclass(frozen=True)
class Messages(Workload):
    """Callers that each publish, wait until the oldest message is acknowledged, and start again.

    With no backlog that is one of those in flight. A backlog is read from one end while it grows
    at the other, so it keeps its length.
    """

    in_flight: int
    backlog_per_key: int = 0

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        backlog = self.backlog_per_key * len(data.keys)
        async with system.connect(system.leader().node) as connection:
            assert connection.client is not None
            await connection.client.ensure_topic(_TOPIC, max_messages=2**62, max_bytes=2**62)
            topic = connection.client.topic(_TOPIC)
            group = await topic.subscribe("consumers")
            values = itertools.cycle(data.values.values())
            for length in range((await topic.info()).messages, backlog, _FILLED_AT_ONCE):
                count = min(_FILLED_AT_ONCE, backlog - length)
                await topic.publish_many(itertools.islice(values, count))
            sample = await self._drive(topic, group, data, seconds)
            if (await topic.info()).messages != backlog:
                return sample.with_error("the backlog did not keep its length")
        return sample

    async def _drive(
        self, topic: AsyncTopic[bytes], group: AsyncGroup[bytes], data: Dataset, seconds: float
    ) -> Sample:
        values, known = itertools.cycle(data.values.values()), set(data.values.values())
        clock, loop = time.perf_counter, asyncio.get_running_loop()
        waiting: deque[asyncio.Future[None]] = deque()
        any_waiting = asyncio.Event()
        latencies: list[float] = []
        errors: list[str] = []
        seen: set[int] = set()

        async def produce() -> None:
            while (sent := clock()) < end:
                await topic.publish(next(values))
                waiting.append(acknowledged := loop.create_future())
                any_waiting.set()
                await acknowledged
                latencies.append(clock() - sent)

        async def consume(most: int) -> None:
            while True:
                while not waiting:
                    any_waiting.clear()
                    await any_waiting.wait()
                callers = [waiting.popleft() for _ in range(min(len(waiting), most))]
                while callers:
                    messages = await group.receive(len(callers), wait=CALL_SECONDS)
                    if not messages or await group.ack_many(messages):
                        raise BenchError("a message did not arrive, or timed out")
                    for message in messages:
                        if message.id in seen or message.value not in known:
                            errors.append("a message came twice, or with the wrong value")
                        seen.add(message.id)
                        callers.pop().set_result(None)

        began = clock()
        end = began + seconds
        async with asyncio.TaskGroup() as tasks:
            share = self.in_flight // _CONSUMERS
            consumers = [tasks.create_task(consume(share)) for _ in range(_CONSUMERS)]
            await asyncio.wait([tasks.create_task(produce()) for _ in range(self.in_flight)])
            for consumer in consumers:
                consumer.cancel()
        return Sample.of_calls(latencies, clock() - began, errors)
