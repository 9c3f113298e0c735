"""AsyncClient: many calls at once, cancellation and closing."""

import asyncio
import itertools
import multiprocessing

import pytest

from kvstore_client import AsyncClient, ConditionFailed, Denied, OutcomeUnknown, Unavailable, wire
from tests.client.fakes import Request, row


async def test_thousands_of_calls_of_every_kind_each_get_their_own_answer(cluster, table_name):
    async def life(key):
        await table.put(key, key)
        assert await table.get(key) == key
        revision = await table.put_many({key: [key]})
        assert await table.get_many([key]) == {key: [key]}
        assert [entry.revision async for entry in table.scan(key)] == [revision]
        await table.delete(key)
        assert await table.entry(key) is None

    async with AsyncClient(cluster.url, timeout=60) as kv:
        table = kv.table(table_name)
        await asyncio.gather(*(life(f"{number:04}") for number in range(2000)))


async def test_concurrent_counters_updates_and_table_creation_apply_once(cluster, space):
    async def add_one(number):
        return number + 1

    async with AsyncClient(cluster.url, timeout=60) as kv:
        infos = await asyncio.gather(*(kv.ensure_table(f"{space}.raced") for _ in range(100)))
        assert len({info.id for info in infos}) == 1
        table = kv.table(infos[0].name)
        calls = (table.incr("n", max=2500) for _ in range(3000))
        totals = await asyncio.gather(*calls, return_exceptions=True)
        assert sorted(total for total in totals if type(total) is int) == list(range(1, 2501))
        assert sum(isinstance(total, ConditionFailed) for total in totals) == 500
        await asyncio.gather(*(table.update("u", add_one, 0) for _ in range(20)))
        assert await table.get("u") == 20


async def test_a_batch_of_large_values_is_split_both_ways(cluster, table_name):
    values = {str(number): bytes([number]) * 500_000 for number in range(20)}
    async with AsyncClient(cluster.url, timeout=60) as kv:
        table = kv.table(table_name)
        await asyncio.gather(*(table.put(*pair) for pair in values.items()))
        assert await asyncio.gather(*map(table.get, values)) == list(values.values())


class CancelledAt:
    """Runs a call, and cancels its task at the await with the given number."""

    def __init__(self, call, number):
        self.call, self.number = call, number

    def __await__(self):
        steps = self.call.__await__()
        for count in itertools.count():
            try:
                future = next(steps)
            except StopIteration:
                return
            if count == self.number:
                # A turn later, so that the request has been handed on.
                loop = asyncio.get_running_loop()
                loop.call_soon(asyncio.current_task().cancel)
            yield future


async def test_cancelling_at_any_await_leaves_later_calls_their_own_answers(cluster, space):
    async def work(strong, eventual):
        await strong.incr("n")
        await strong.update("u", lambda _: "u")
        await eventual.put("other", "other")
        await eventual.get("other")
        await anext(strong.scan())

    for number in itertools.count():
        async with AsyncClient(cluster.url) as kv:
            tables = kv.table(f"{space}.strong"), kv.table(f"{space}.eventual")
            task = asyncio.ensure_future(CancelledAt(work(*tables), number))
            await asyncio.wait([task])
            for table in tables:
                await table.put("mine", number)
                assert await table.get("mine") == number
        if not task.cancelled():
            task.result()
            break
    assert number == 6


async def test_replies_in_any_order_reach_their_callers_and_orphans_are_dropped(fake):
    node = fake()
    async with AsyncClient(node.url) as kv:
        table, calls = kv.table("a.b"), []
        for number in range(4):
            calls.append(asyncio.create_task(table.get(str(number))))
            await node.request(number)
        calls[0].cancel()
        node.requests[0].echo()
        node.requests[3].echo()
        node.requests[2].refuse("forbidden")
        node.requests[1].echo()
        _, one, two, three = await asyncio.gather(*calls, return_exceptions=True)
        assert (one, type(two), three) == ("1", Denied, "3")


async def test_a_cancelled_write_is_not_tried_again(fake):
    node = fake()
    async with AsyncClient(node.url) as kv:
        table = kv.table("a.b")
        cancelled = asyncio.create_task(table.put("cancelled", 1))
        first = await node.request(0)
        cancelled.cancel()
        node.script = lambda put: (
            put.refuse(wire.RETRY) if len(node.requests) < 5 else put.answer(1)
        )
        first.refuse(wire.RETRY)
        await table.put("later", 1)
    assert [put.operations[0][0] for put in node.requests] == [b"cancelled"] + [b"later"] * 4


async def test_a_lost_connection_reaches_every_waiter_and_is_made_again(fake):
    node = fake(cache_ttl=0)
    async with AsyncClient(node.url, timeout=3600) as kv:
        table = kv.table("a.b")
        calls = [table.put("a", 1), table.put("b", 1), table.delete("c"), table.get("d")]
        outcomes = asyncio.gather(*calls, return_exceptions=True)
        last = await node.request(2)
        node.script = Request.echo
        last.hang_up()
        assert [type(outcome) for outcome in await outcomes] == [OutcomeUnknown] * 3 + [str]
    assert node.requests[-1].token == "secret"


async def test_closing_fails_pending_calls_and_says_which_are_in_doubt(fake):
    node = fake()
    kv = AsyncClient(node.url, timeout=3600)
    table = kv.table("a.b")
    calls = [table.get("k")] + [table.put_many({"k": 1}) for _ in range(70)]
    await table.info()
    outcomes = asyncio.gather(*calls, return_exceptions=True)
    await node.request(64)
    await kv.close()
    await kv.close()
    kinds = [type(outcome) for outcome in await outcomes]
    assert kinds == [Unavailable] + [OutcomeUnknown] * 64 + [Unavailable] * 6
    with pytest.raises(Unavailable, match="closed"):
        await table.get("k")


def test_one_client_serves_one_loop_after_another(fake):
    kv = AsyncClient(fake(Request.echo).url)
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as first:
        for run in first.run, asyncio.run, first.run:
            assert run(kv.table("a.b").get("k")) == "k"
        first.run(kv.close())


async def test_a_child_forked_inside_the_loop_gets_connections_of_its_own(fake):
    node = fake(lambda get: get.answer(row(1)))
    async with AsyncClient(node.url) as kv:
        table = kv.table("a.b")
        await table.get("before")
        child = multiprocessing.get_context("fork").Process(
            target=lambda: asyncio.run(table.get("child"))
        )
        child.start()
        await asyncio.to_thread(child.join)
        await table.get("after")
    before, forked, after = (request.stream for request in node.requests)
    assert child.exitcode == 0 and before is after is not forked
