"""Shared fetches, background refresh, stale answers and `get_or_load`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_client import Client, Denied, Unavailable
from tests.client.fakes import row, wait_for
from tests.simulator.story import make_story, story

__all__ = ["make_story", "story"]


@pytest.fixture
def asked(story):
    """The keys that n1 is asked for, in a table that caches for 10 seconds and holds k = [1]."""
    story.do(story.admin.create_table("app.cached", mode="eventual", cache_ttl=10))
    story.do(story.table("cached", "n1").put("k", [1]))
    mode, keys = story.node("n1").modes["eventual"], []
    execute = mode.execute

    def counting(batch, done):
        keys.extend(batch.operations if batch.request.verb == "get" else ())
        execute(batch, done)

    mode.execute = counting
    return keys


def handle(story, **options):
    return story.client(story.token, "n1", timeout=5).table("app.cached", **options)


async def together(*calls):
    return await asyncio.gather(*calls, return_exceptions=True)


def test_concurrent_misses_share_one_fetch_and_each_gets_its_own_value(story, asked):
    table = handle(story)
    values = story.do(together(*(table.get("k") for _ in range(50))))
    assert values == [[1]] * 50 and len(set(map(id, values))) == 50
    assert asked == [b"k"]


def test_cancelling_the_reader_who_fetches_fails_no_other(story, asked):
    table = handle(story)
    first, second = story.begin(table.get("k")), story.begin(table.get("k"))
    story.wait(0)
    first.cancel()
    assert story.do(second) == [1]


def test_an_entry_reports_its_age_and_source(story, asked):
    table = handle(story)
    assert (story.do(table.entry("k")).source, asked) == ("node", [b"k"])
    story.wait(9)
    entry = story.do(table.entry("k"))
    assert entry.source == "cache" and 9 <= entry.age < 9.1
    story.wait(1)
    assert story.do(table.entry("k")).source == "node"


def test_a_key_read_late_in_its_life_is_refreshed_once_in_the_background(story, asked):
    table = handle(story, refresh_ahead=True)
    story.do(table.get("k"))
    story.do(story.table("cached", "n1").put("k", [2]))
    story.wait(6)
    assert story.do(together(*(table.get("k") for _ in range(5)))) == [[1]] * 5
    story.wait(4.5)
    entry = story.do(table.entry("k"))
    assert (entry.value, entry.source, len(asked)) == ([2], "cache", 2)


def test_stale_answers_are_opt_in_bounded_and_end_when_a_node_answers(story, asked):
    table, strict = handle(story, serve_stale=60), handle(story)
    story.do(table.put("brief", 1, ttl=12))
    story.do(together(table.get("k"), table.get("brief"), strict.get("k")))
    story.kill("n1")
    story.wait(11)
    assert story.do(table.entry("k")).source == "stale"
    began = story.loop.now
    assert story.do(table.get("k")) == [1] and story.loop.now == began
    for call in strict.get("k"), table.get("brief"):
        with pytest.raises(Unavailable):
            story.do(call)
    story.restart("n1")
    story.do(table.get("k"))
    story.wait(1)
    assert story.do(table.entry("k")).source == "cache"
    story.kill("n1")
    story.wait(71)
    with pytest.raises(Unavailable):
        story.do(table.get("k"))


def test_a_revoked_token_gets_no_stale_answer(story, asked):
    table = handle(story, serve_stale=60)
    story.do(table.get("k"))
    story.do(story.admin.rotate_token("app"))
    story.wait(11)
    assert all(isinstance(e, Denied) for e in story.do(together(table.get("k"), table.get("k"))))


@pytest.mark.parametrize(("name", "nodes"), [("strong", "n1 n2 n3"), ("cached", "n1 n1 n1")])
def test_one_reader_loads_for_all_and_again_once_the_value_is_too_old(story, asked, name, nodes):
    tables, loads = [story.table(name, node) for node in nodes.split()], []

    async def load():
        loads.append(None)
        await asyncio.sleep(1)
        return [len(loads)]

    def read_all():
        return story.do(together(*(t.get_or_load("rate", load, max_age=4) for t in tables * 5)))

    assert read_all() == read_all() == [[1]] * 15
    story.wait(4.2)
    assert read_all() == [[2]] * 15


def test_a_loader_that_fails_or_hangs_blocks_no_later_reader(story):
    first, second = story.table("strong", "n1", timeout=3), story.table("strong", "n2")
    failed = story.do(together(*(first.get_or_load("k", lambda: 1 / 0, max_age=9) for _ in "ab")))
    assert [type(error) for error in failed] == [ZeroDivisionError] * 2
    hung = story.begin(first.get_or_load("k", lambda: asyncio.sleep(1000), max_age=9))
    story.wait(0.5)
    began = story.loop.now
    assert story.do(second.get_or_load("k", lambda: 2, max_age=9)) == 2
    assert 2 < story.loop.now - began < 4
    hung.cancel()


def test_a_slow_loader_does_not_overwrite_what_was_written_meanwhile(story):
    async def load():
        await story.strong.put("k", "newer")
        return "older"

    assert story.do(story.table("strong", "n1").get_or_load("k", load, max_age=9)) == "older"
    assert story.do(story.strong.get("k")) == "newer"


def test_a_loader_that_outlasts_its_claim_leaves_its_successors_alone(story):
    def read(node, timeout, seconds):
        table = story.table("strong", node, timeout=timeout)
        return story.begin(table.get_or_load("k", lambda: fail_after(seconds), max_age=9))

    async def fail_after(seconds):
        await asyncio.sleep(seconds)
        raise ZeroDivisionError

    first = read("n1", timeout=1, seconds=3)
    story.wait(2)
    second = read("n2", timeout=10, seconds=5)
    story.wait(2)
    assert isinstance(first.exception(), ZeroDivisionError)
    assert story.do(story.strong.get("k\0loading")) == 1
    second.cancel()


def test_threads_share_a_fetch(fake):
    node = fake(cache_ttl=3600)
    with Client(node.url, timeout=60) as kv, ThreadPoolExecutor(8) as pool:
        table = kv.table("a.b")
        values = [pool.submit(table.get, "k") for _ in range(8)]
        wait_for(lambda: node.requests)
        node.requests[0].answer(row(1))
        assert [value.result() for value in values] == [1] * 8
    assert len(node.requests) == 1


def test_threads_share_a_load(admin, space):
    table, loaders = admin.table(f"{space}.strong"), []

    def load():
        loaders.append(threading.get_ident())
        return "loaded"

    with ThreadPoolExecutor(8) as pool:
        values = pool.map(lambda _: table.get_or_load("k", load, max_age=600), range(8))
    assert (list(values), len(loaders)) == (["loaded"] * 8, 1)
