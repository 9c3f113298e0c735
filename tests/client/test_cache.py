import asyncio
import gc
import time

import pytest

from kvstore_client import AsyncClient, Client, OutcomeUnknown, Unavailable
from kvstore_client.dispatch.batch import TableView
from kvstore_client.views import RECENT_VIEWS
from tests.client.fakes import Request, row, wait_for


def test_values_and_misses_are_cached_but_own_writes_are_always_seen(kv, admin, space):
    table, other = kv.table(f"{space}.eventual"), admin.table(f"{space}.eventual")
    table.put("hit", [1])
    table.get("hit").append("changed by the caller")
    assert table.get("miss") is None
    other.put_many({"hit": 2, "miss": 2})
    assert (table.get("hit"), table.get("miss")) == ([1], None)
    assert table.entry("hit").age > 0
    kv.table(table.name).put("miss", 3)
    assert table.get("miss") == 3
    table.put_many({"miss": 4})
    assert table.get("miss") == 4
    table.delete("hit")
    assert table.get("hit") is None


@pytest.mark.parametrize("read", [lambda t: t.get_many(["k"]), lambda t: list(t.scan())])
def test_the_cache_never_goes_back_behind_an_uncached_read(admin, cluster, space, read):
    with Client(cluster.url) as kv:
        table = kv.table(f"{space}.eventual")
        assert table.get("k") is None
        admin.table(table.name).put("k", 1)
        wait_for(lambda: read(table))
        assert table.get("k") == 1


@pytest.mark.parametrize(("cache_ttl", "expires_ms"), [(0.05, 0), (3600, 1050)])
def test_an_answer_outlives_neither_the_cache_ttl_nor_its_key(connect, fake, cache_ttl, expires_ms):
    node = fake(lambda get: get.answer(row(1, expires_ms), now_ms=1000), cache_ttl=cache_ttl)
    table = connect(node.url).table("a.b")
    table.get("k")
    time.sleep(0.051)
    table.get("k")
    assert len(node.requests) == 2


def test_the_cache_is_bounded_and_one_huge_value_does_not_empty_it(connect, fake):
    node = fake(Request.echo, cache_ttl=3600)
    table = connect(node.url, cache_bytes=4000).table("a.b")
    for key in [*map(str, range(50)), "x" * 4000, "49"]:
        table.get(key)
    assert len(node.requests) == 51
    table.get("0")
    assert len(node.requests) == 52


def test_a_closed_client_does_not_answer_from_its_cache(connect, fake):
    kv = connect(fake(Request.echo, cache_ttl=3600).url)
    table = kv.table("a.b")
    table.get("k")
    kv.close()
    with pytest.raises(Unavailable, match="closed"):
        table.get("k")


@pytest.mark.parametrize("acknowledged", [True, False])
async def test_a_slow_reply_never_hides_a_write(fake, acknowledged):
    node = fake(cache_ttl=3600)
    async with AsyncClient(node.url) as kv:
        table = kv.table("a.b")
        await table.info()
        slow = asyncio.create_task(table.get("k"))
        get = await node.request(0)
        node.script = lambda put: put.answer(1) if acknowledged else put.refuse("in_doubt")
        (outcome,) = await asyncio.gather(table.put("k", "new"), return_exceptions=True)
        assert outcome == 1 if acknowledged else isinstance(outcome, OutcomeUnknown)
        get.answer(row("old"))
        assert await slow == "old"
        node.script = lambda get: get.answer(row("new"))
        assert await table.get("k") == "new"


def test_views_are_bounded_and_a_forgotten_one_still_demands_its_writes(fake):
    node = fake(lambda put: put.answer(1, seen={7: len(node.requests)}), cache_ttl=0)
    with Client(node.url) as kv:
        kv.table("bounded.dropped").put("k", 1)
        held = kv.table("bounded.held")
        for number in range(3 * RECENT_VIEWS):
            kv.table(f"bounded.t{number}")
        views = [view for view in gc.get_objects() if type(view) is TableView]
        assert sum(view.name.startswith("bounded.") for view in views) <= RECENT_VIEWS + 2
        kv.table("bounded.dropped").put("k", 1)
        held.put("k", 1)
        kv.table("bounded.held").put("k", 1)
    assert [request.seen for request in node.requests] == [None, {7: 1}, None, {7: 3}]
