"""Counters, sets, conflicts, kept versions and the change feed."""

import asyncio
from random import Random

import pytest

from kvstore_client import (
    Compacted,
    Invalid,
    OutcomeUnknown,
    Throttled,
    TooLarge,
    Unsupported,
    limits,
)
from tests.replication.test_eventual import everywhere
from tests.simulator.story import CRAMPED


async def together(*calls):
    return await asyncio.gather(*calls)


async def listed(entries):
    return [(entry.key, entry.value) async for entry in entries]


@pytest.fixture
def sides(story):
    return story.table("eventual", "n1"), story.table("eventual", "n3")


def settle(story):
    story.heal()
    story.wait(3)


def test_a_counter_loses_no_increment_and_returns_its_nodes_estimate(story, sides):
    left, right = sides
    story.do(left.put("n", 100))
    story.wait(0.1)
    story.isolate("n1")
    assert story.do(together(*(left.incr("n") for _ in range(3)))) == [101, 102, 103]
    assert story.do(right.incr("n", -10)) == 90
    settle(story)
    assert everywhere(story, "n") == [93] * 3
    story.do(right.delete("n"))
    story.wait(0.1)
    assert story.do(left.incr("n")) == 1


def test_increments_that_wait_for_the_same_disk_all_count(story):
    tables = [story.table("eventual", "n1") for _ in range(20)]
    assert sorted(story.do(together(*(each.incr("n") for each in tables)))) == [*range(1, 21)]


def test_a_counters_ttl_counts_from_its_creation(story, sides):
    story.do(sides[0].incr("n", ttl=2))
    story.wait(1.5)
    assert story.do(sides[1].incr("n", ttl=2)) == 2
    story.wait(0.6)
    assert everywhere(story, "n") == [None] * 3


def test_an_increment_in_doubt_is_never_sent_again(story):
    table = story.table("eventual", "n1")
    story.do(table.incr("n"))
    mode = story.node("n1").modes["eventual"]
    execute = mode.execute
    mode.execute = lambda batch, done: execute(batch, lambda outcome: None)
    lost = story.begin(table.incr("n"))
    story.wait(0.2)
    mode.execute = execute
    story.do(story.cluster.reset_connections("n1"))
    with pytest.raises(OutcomeUnknown):
        story.do(lost)
    assert everywhere(story, "n") == [2] * 3


def test_an_add_wins_over_a_later_discard_that_had_not_seen_it(story, sides):
    left, right = sides
    story.do(left.add("s", "a", "b", "c"))
    story.wait(0.1)
    story.isolate("n1")
    story.do(left.add("s", "a", "d"))
    story.wait(1)
    story.do(right.discard("s", "a", "b"))
    settle(story)
    assert everywhere(story, "s") == [["a", "c", "d"]] * 3
    story.do(right.discard("s", "a", "c", "d"))
    assert story.do(right.entry("s")) is None


def test_what_cannot_be_merged_is_refused_with_the_reason(story, sides):
    table = sides[0]
    story.do(together(table.put("text", "x"), table.incr("n", 2**62), table.add("s", *range(1000))))
    for call, error, cause in [
        (table.incr("n", max=3), Unsupported, "no single latest value"),
        (table.update("n", lambda n: n), Unsupported, "no single latest value"),
        (table.incr("n", idempotency_key="once"), Unsupported, "idempotency"),
        (table.incr("n", 2**62), Invalid, "64-bit"),
        (table.incr("text"), Invalid, "needs an integer"),
        (table.incr("s"), Invalid, "needs an integer"),
        (table.add("n", 1), Invalid, "need a set"),
        (table.add("s", "one too many"), TooLarge, "1000 members"),
        (table.versions("text"), Unsupported, 'conflicts="keep"'),
        (table.resolve("text", 1, []), Unsupported, 'conflicts="keep"'),
    ]:
        with pytest.raises(error, match=cause):
            story.do(call)
    assert story.do(table.get_many(["text", "n"])) == {"text": "x", "n": 2**62}


def test_the_last_writer_wins_and_each_discarded_write_is_counted(story, sides):
    left, right = sides
    story.do(left.put("in turn", 1))
    story.wait(0.1)
    story.do(right.put("in turn", 2))
    story.isolate("n1")
    story.do(left.put_many({"k": "lost", "only left": 1}))
    story.do(right.put("k", "kept"))
    settle(story)
    assert everywhere(story, "k") == ["kept"] * 3
    statuses = [story.node(node).modes["eventual"].status() for node in story.nodes]
    assert [status["conflicts"] for status in statuses] == [1, 0, 0]


def test_a_table_may_keep_concurrent_values_for_its_reader(story):
    story.do(story.admin.create_table("app.carts", mode="eventual", conflicts="keep"))
    left, right = story.table("carts", "n1"), story.table("carts", "n3")
    story.do(left.put("k", "start"))
    story.wait(0.1)
    story.isolate("n1")
    story.do(left.put("k", "left"))
    story.do(right.put("k", "right"))
    settle(story)
    read = story.do(left.versions("k"))
    assert [version.value for version in read] == ["right", "left"]
    assert story.do(left.get("k")) == "right"
    story.do(left.resolve("k", "unread", []))
    story.do(left.resolve("k", "both", read))
    assert [version.value for version in story.do(left.versions("k"))] == ["both", "unread"]


@pytest.mark.parametrize("seed", range(3))
def test_one_node_behaves_like_a_dict_whatever_the_keys_hold(story, seed):
    random, table, model = Random(seed), story.table("eventual", "n1"), {}
    names = ["a", "a\0", "a\0\0", "a\0\0c", "a\0\1", "a\1", "ab", "\0", "é"]
    for _ in range(80):
        key, number = random.choice(names), random.randrange(4)
        held = model.get(key)
        if random.random() < 0.2:
            story.do(table.delete(key))
            model.pop(key, None)
        elif random.random() < 0.3:
            story.do(table.put(key, number))
            model[key] = number
        elif isinstance(held, list) or (held is None and number % 2):
            story.do(table.add(key, number))
            model[key] = sorted({*(held or ()), number})
        else:
            model[key] = (held or 0) + number
            assert story.do(table.incr(key, number)) == model[key]
        expected = sorted(model.items())
        assert story.do(table.get_many(names)) == model
        assert story.do(listed(table.scan(after=key))) == [p for p in expected if p[0] > key]
        backwards = [pair for pair in reversed(expected) if pair[0].startswith(key)]
        assert story.do(listed(table.scan(key, reverse=True))) == backwards


def test_a_watch_sees_every_nodes_changes_and_resumes_on_another(story, sides):
    left, right = sides
    watch = left.watch("a/")
    story.do(watch.poll())
    waiting = story.begin(watch.poll(wait=2))
    story.do(right.put("b/other", 0))
    story.wait(0.5)
    story.do(right.incr("a/n", 5))
    assert [(event.key, event.value) for event in story.do(waiting)] == [("a/n", 5)]

    story.do(left.put("a/k", 1))
    story.do(left.put("a/k", 2))
    story.do(left.delete("a/n"))
    story.wait(0.1)
    story.kill("n1")
    events = story.do(right.watch("a/", after=watch.position).poll())
    assert {(e.kind, e.key, e.value) for e in events} == {
        ("put", "a/k", 2),
        ("delete", "a/n", None),
    }


def test_a_watcher_behind_what_is_kept_is_told_so(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    table = story.table("eventual", "n1")
    watch = table.watch()
    story.do(watch.poll())
    for number in range(30):
        story.do(table.put(f"k{number}", number))
    story.wait(0.1)
    with pytest.raises(Compacted):
        story.do(watch.poll())
    with pytest.raises(Invalid, match="malformed"):
        story.do(table.watch(after="nonsense").poll())


def test_a_batch_looks_at_a_keys_cells_once_however_often_it_names_it(story, monkeypatch):
    story.do(story.admin.create_table("app.kept", mode="eventual", conflicts="keep", cache_ttl=0))
    table, replica = story.table("kept", "n1"), story.node("n1").modes["eventual"].replica
    story.do(table.put("k", 0))
    looks, group = [], replica.group
    monkeypatch.setattr(replica, "group", lambda base: looks.append(base) or group(base))

    async def hammer():
        await together(*(table.put("k", number) for number in range(100)))
        await together(*(table.incr("n") for _ in range(100)))
        return await together(*(table.get(key) for key in "kn" * 50))

    assert story.do(hammer()) == [99, 100] * 50
    assert len(looks) < 10
    assert [version.value for version in story.do(table.versions("k"))] == [99]


def test_deleting_many_large_sets_never_makes_a_record_that_no_peer_would_accept(story):
    table, keys = story.table("eventual", "n1"), [str(number) * 4000 for number in range(9)]
    for key in keys:
        story.do(table.add(key, *range(1000)))
    with pytest.raises(TooLarge, match="fewer keys"):
        story.do(table.put_many(dict.fromkeys(keys, 1)))
    assert len(story.do(table.get(keys[0]))) == 1000

    async def delete_all():
        return await asyncio.gather(*map(table.delete, keys), return_exceptions=True)

    refused = [isinstance(outcome, Throttled) for outcome in story.do(delete_all())]
    assert 0 < refused.count(False) * 4000 * 1000 < limits.MAX_REPLY_BYTES
    assert [story.do(table.get(key)) is not None for key in keys] == refused


def test_a_watcher_is_never_sent_more_than_a_reply_may_hold(story, monkeypatch):
    table = story.table("eventual", "n1")
    watch = table.watch()
    story.do(watch.poll())
    story.do(table.put_many(dict.fromkeys("abc", 0)))
    for key in "abc":
        story.do(table.put(key, "x" * 1000))
    monkeypatch.setattr(limits, "MAX_REPLY_BYTES", 2500)
    with pytest.raises(Compacted):
        story.do(watch.poll())
