import asyncio
import threading

import pytest

from kvstore_client import ConditionFailed, Denied, Invalid
from tests.messages.helpers import drain, eventually, open_topic, service
from tests.simulator.story import told


@told
async def test_a_transactional_handler_takes_effect_once_however_it_fails(story):
    topic, _ = await open_topic(story, "g", retry=[0.1], visibility=1)
    await topic.publish_many(range(9))

    @story.admin.consumer(topic.name, "g", transactional=True, concurrency=4)
    async def count(message, tx):
        await tx.table("app.strong").incr("n")
        if message.attempt == 1 and message.value % 3 == 0:
            raise ValueError("not yet")
        if message.attempt == 1:
            await (message.retry() if message.value % 3 == 1 else asyncio.sleep(1.2))

    async def finished():
        return (await topic.info()).messages == 0

    async with count:
        await eventually(finished)
    assert await story.strong.get("n") == 9


@told
async def test_stopping_finishes_what_runs_and_takes_no_more(story):
    topic, group = await open_topic(story, "g")
    started = []

    @story.admin.consumer(topic.name, "g", concurrency=2)
    async def slow(message):
        started.append(message.value)
        await asyncio.sleep(1)

    running = asyncio.create_task(slow.run())
    await topic.publish_many(range(5))
    await eventually(lambda: len(started) == 2)
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert (await topic.info()).messages == 3
    assert await drain(group) == [2, 3, 4]


@told
async def test_a_revoked_consumer_ends_with_the_reason(story):
    (topic,) = await open_topic(story)
    await topic.grant("billing")
    consumer = (await service(story, "billing")).consumer(topic.name, "g")(print)
    running = asyncio.create_task(consumer.run())
    await asyncio.sleep(1)
    await topic.revoke("billing")
    with pytest.raises(Denied):
        await running


@told
async def test_concurrent_duplicates_get_the_one_result_and_a_failure_is_not_kept(story):
    runs = []

    async def charge(tx):
        runs.append(len(runs))
        await tx.table("app.strong").incr("charged")
        await asyncio.sleep(1)
        return 10 // runs[-1]

    calls = [story.client().once("app.strong", "r1", charge, request=5) for _ in range(4)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert (results.count(10), runs, await story.strong.get("charged")) == (3, [0, 1], 1)
    await asyncio.sleep(15)
    with pytest.raises(Invalid, match="different request"):
        await story.admin.once("app.strong", "r1", charge, request=6)


@told
async def test_one_caller_makes_a_transition_and_an_illegal_one_is_refused(story):
    kv, orders = story.admin, story.strong
    await orders.put("o", {"state": "new"})
    moves = [kv.transition(orders, "o", "new", "paid", changes={"by": n}) for n in range(3)]
    assert await asyncio.gather(*moves) == [True, False, False]
    with pytest.raises(ConditionFailed):
        await kv.transition(orders, "o", "new", "cancelled")
    assert await kv.transact(lambda tx: kv.transition(tx.table(orders.name), "o", "paid", "sent"))
    assert await orders.get("o") == {"state": "sent", "by": 0}


def test_the_blocking_client_consumes_in_threads(admin, namespace):
    name, table = f"{namespace.name}.events", f"{namespace.name}.totals"
    admin.create_topic(name)
    admin.create_table(table)
    topic, producer = admin.topic(name), admin.producer(f"{namespace.name}.p")
    handled = threading.Semaphore(0)

    @admin.consumer(name, "g", transactional=True, concurrency=3)
    def add(message, tx):
        tx.table(table).incr("sum", message.value)
        handled.release()

    with add, producer.check(lambda half: True):
        topic.publish_many([1, 2, 3])
        admin.transact(lambda tx: tx.publish(topic, 4))
        producer.prepare(topic, 5, id="h", check_after=0.01)
        assert all(handled.acquire(timeout=60) for _ in range(5))
    assert admin.table(table).get("sum") == 15
    assert list(topic.unfinished()) == []
    assert [admin.once(table, "k", lambda tx, n=n: n) for n in (1, 2)] == [1, 1]
