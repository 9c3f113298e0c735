import asyncio
from random import Random

import pytest

from kvstore.settings import Tuning
from kvstore_client import Compacted, Denied, NotFound, Unavailable
from tests.simulator.story import told

TABLE = "app.strong"
SHORT_HISTORY = Tuning(segment_bytes=8192, history_bytes=5000)


def summary(events):
    return [(event.kind, event.key, event.value) for event in events]


@told
async def test_puts_deletes_and_expiries_come_in_order_with_rising_revisions(story):
    await story.strong.put("o/0", "before")
    watch = await story.strong.watch("o/")
    await story.strong.put("o/1", 1)
    await story.strong.put("other", 1)
    await story.strong.delete("o/0")
    await story.strong.put("o/2", 2, ttl=0.1)
    events = [await anext(watch) for _ in range(4)]
    assert summary(events) == [
        ("put", "o/1", 1),
        ("delete", "o/0", None),
        ("put", "o/2", 2),
        ("delete", "o/2", None),
    ]
    revisions = [event.revision for event in events]
    assert revisions == sorted(set(revisions))


@told
async def test_a_key_watch_ignores_longer_keys_and_wakes_at_once(story):
    waiting = asyncio.ensure_future(anext(await story.strong.watch(key="k")))
    await story.strong.put("k2", 0)
    await asyncio.sleep(0.3)
    await story.strong.put("k", 1)
    written_at = story.loop.now
    assert summary([await waiting]) == [("put", "k", 1)]
    assert story.loop.now - written_at < 0.01


@told
async def test_a_transaction_is_never_split_even_past_a_full_answer(story):
    watch = await story.strong.watch()
    for number in range(3):
        await story.strong.put_many({f"{number}/{each}": bytes(400_000) for each in range(4)})
    batches = watch.batches()
    assert [len(await anext(batches)) for _ in range(3)] == [4, 4, 4]


@told
async def test_the_position_never_passes_an_event_that_was_not_handed_over(story):
    watch = await story.strong.watch()
    await story.strong.put("first", 0)
    await story.strong.put_many({"a": 1, "b": 1})
    assert [(await anext(watch)).key for _ in range(2)] == ["first", "a"]
    resumed = story.strong.watch(after=watch.position)
    assert [event.key for event in await resumed.poll()] == ["a", "b"]


def test_a_watch_resumes_across_failovers_without_gap_or_repeat(story):
    watch = story.do(story.table("strong", None).watch())
    seen = []

    async def follow():
        async for event in watch:
            seen.append(event.value)

    story.begin(follow())
    for number in range(1, 25):
        story.do(story.strong.incr("n"))
        if number % 6 == 0:
            leader, *_ = story.roles()
            story.isolate(leader)
            story.wait(3)
            story.heal()
    story.until(lambda: len(seen) >= 24)
    assert seen == list(range(1, 25))


def test_a_watch_on_a_cut_off_node_fails_rather_than_staying_silent(story):
    leader, other, _ = story.roles()
    watch = story.do(story.table("strong", leader, timeout=2).watch())
    story.isolate(leader)
    with pytest.raises(Unavailable):
        story.do(anext(watch))
    story.do(story.table("strong", other).put("k", 1))
    story.heal()
    assert story.do(anext(watch)).key == "k"


@told
async def test_a_watch_from_a_revision_not_yet_reached_delivers_nothing_older(story):
    revision = await story.strong.put("k", 0)
    watch = story.strong.watch(after=revision + 3)
    waiting = asyncio.ensure_future(anext(watch))
    revisions = [await story.strong.put("k", 1) for _ in range(5)]
    assert (await waiting).revision == revisions[3] == revision + 4


def test_at_the_edge_of_the_history_every_delete_is_delivered_or_it_says_compacted(make_story):
    story = make_story(tuning=SHORT_HISTORY).with_tables()
    story.do(story.strong.put_many({f"k{number}": 0 for number in range(30)}))
    deletes = [story.do(story.strong.delete(f"k{number}")) for number in range(30)]
    delivered = []
    for first in deletes:
        try:
            events = story.do(story.strong.watch(after=first - 1).poll())
        except Compacted:
            assert not delivered
        else:
            assert [event.revision for event in events] == [
                each for each in deletes if each >= first
            ]
            delivered.append(first)
    assert 0 < len(delivered) < len(deletes)


def test_a_busy_table_does_not_cost_a_quiet_ones_watchers_their_history(make_story):
    story = make_story(tuning=SHORT_HISTORY).with_tables()
    story.do(story.admin.create_table("app.busy"))
    watch = story.do(story.strong.watch())
    story.do(story.strong.put("k", 1))
    for _ in range(50):
        story.do(story.admin.table("app.busy").incr("n"))
    assert story.do(anext(watch)).key == "k"


@told
async def test_dropping_the_table_ends_its_watches(story):
    waiting = asyncio.ensure_future(anext(await story.strong.watch()))
    idle = await story.table("strong", None).watch()
    await story.admin.drop_table(TABLE)
    with pytest.raises(NotFound):
        await waiting
    await story.admin.create_table(TABLE)
    with pytest.raises(NotFound, match="dropped"):
        await idle.poll()


@told
async def test_a_snapshot_of_many_pages_is_of_one_moment_and_a_watch_goes_on_from_it(story):
    random, keys = Random(0), [f"k{number:04}" for number in range(2500)]
    await story.strong.put_many(dict.fromkeys(keys, 0))

    async def shuffle():
        while True:
            async with story.client().transaction() as tx:
                await tx.table(TABLE).incr(random.choice(keys[:100]), -1)
                await tx.table(TABLE).incr(random.choice(keys[-100:]), 1)

    writers = [asyncio.create_task(shuffle()) for _ in range(10)]
    await asyncio.sleep(0.1)
    values, position = await story.strong.snapshot()
    assert sum(values.values()) == 0 != sum(map(abs, values.values()))
    await asyncio.sleep(0.1)
    for writer in writers:
        writer.cancel()
    await asyncio.sleep(0.1)
    for event in await story.strong.watch(after=position).poll():
        values[event.key] = event.value
    assert values == {entry.key: entry.value async for entry in story.strong.scan()}


@told
async def test_a_grant_lets_another_service_read_and_mirror_one_table_until_it_is_revoked(story):
    owner = story.client(story.token)
    web = story.client(await story.admin.create_namespace("web"))
    await story.strong.put("flags/dark", False)
    with pytest.raises(Denied):
        await web.table(TABLE).get("flags/dark")
    await owner.grant(TABLE, "web")

    flags = await web.table(TABLE).mirror("flags/")
    await story.strong.put_many({"flags/dark": True, "flags/beta": [1], "secret": 1})
    await asyncio.sleep(0.1)
    flags["flags/beta"].append("only my copy")
    assert dict(flags) == {"flags/beta": [1], "flags/dark": True}
    for refused in (
        web.table(TABLE).put("k", 1),
        web.table("app.eventual").get("k"),
        web.grant(TABLE, "web"),
        web.drop_table(TABLE),
    ):
        with pytest.raises(Denied):
            await refused

    await owner.revoke(TABLE, "web")
    await asyncio.sleep(0.1)
    with pytest.raises(Denied):
        flags["flags/dark"]


@told
async def test_a_grant_does_not_pass_to_a_later_namespace_of_the_same_name(story):
    await story.admin.create_namespace("web")
    await story.admin.grant(TABLE, "web")
    await story.admin.drop_namespace("web")
    assert await story.admin.list_grants(TABLE) == []


def test_a_mirror_that_fell_behind_the_history_reloads_itself(make_story):
    story = make_story(tuning=SHORT_HISTORY).with_tables()
    leader, cut_off, _ = story.roles()
    story.do(story.strong.put("gone", 1))
    mirror = story.do(story.table("strong", cut_off, timeout=1).mirror())
    story.isolate(cut_off)
    writer = story.table("strong", leader)
    story.do(writer.delete("gone"))
    for _ in range(40):
        story.do(writer.incr("n"))
    story.wait(5)
    assert (dict(mirror), mirror.age > 5) == ({"gone": 1}, True)
    story.heal()
    story.until(lambda: dict(mirror) == {"n": 40})
