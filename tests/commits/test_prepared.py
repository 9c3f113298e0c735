"""This store as a resource manager."""

import asyncio

import pytest

from kvstore.state import keys, locks
from kvstore_client import (
    ConditionFailed,
    Conflict,
    Contention,
    Incr,
    Invalid,
    Put,
    Throttled,
    Unsupported,
)
from tests.commits.pausing import pause
from tests.simulator.story import CRAMPED, told

TABLE = "app.strong"


async def read_and_write(store):
    table = store.table(TABLE)
    await table.get("read")
    assert [entry async for entry in table.scan("range/")] == []
    await table.incr("written", 5, max=5)


@pytest.mark.parametrize("commit", [True, False])
@pytest.mark.parametrize("key", ["read", "range/new", "written"])
@told
async def test_writers_are_refused_until_the_decision(story, key, commit):
    kv, table = story.admin, story.strong
    paused = await pause(kv, read_and_write)
    for write in (
        lambda: table.put(key, 1),
        lambda: table.put_many({"free": 1, key: 1}),
        lambda: table.incr(key),
        lambda: table.delete(key),
        lambda: table.touch(key, 5),
        lambda: kv.atomic(Put(TABLE, "free", 1), Incr(TABLE, key)),
        lambda: kv.transact(lambda tx: tx.table(TABLE).put(key, 1), timeout=0.2),
        lambda: kv.drop_table(TABLE),
        lambda: kv.drop_namespace("app", force=True),
    ):
        with pytest.raises(Contention):
            await write()
    assert [entry async for entry in table.scan()] == []
    await table.put("other", 1)
    await paused.end(commit)
    assert await table.get("written") == (5 if commit else None)
    await table.put(key, 1)


def test_locks_survive_a_snapshot_a_restart_and_a_failover(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    leader, behind, other = story.roles()
    story.kill(behind)
    paused = story.do(pause(story.admin, read_and_write, lifetime=600))
    for number in range(100):
        story.do(story.strong.put(f"filler {number}", "x" * 100))
        story.wait(0.05)
    story.restart(behind)
    story.until_equal()
    assert story.node(behind).strong.replica.snapshots_installed
    story.kill(leader, other)
    story.restart(other)
    for key in ("read", "range/new", "written"):
        with pytest.raises(Contention):
            story.do(story.strong.put(key, 1))
    story.do(paused.end(True))
    story.restart(leader)
    story.until_equal()
    assert story.do(story.strong.get("written")) == 5


@told
async def test_two_that_are_prepared_may_share_only_reads(story):
    async def reads(store, key="read"):
        await store.table(TABLE).get(key)

    async def scans(store):
        return [entry async for entry in store.table(TABLE).scan("writ")]

    first, second = await pause(story.admin, read_and_write), await pause(story.admin, reads)
    for clash in (lambda store: reads(store, "written"), scans, read_and_write):
        with pytest.raises(Contention):
            await pause(story.admin, clash)
    await first.end(True)
    with pytest.raises(Contention):
        await story.strong.put("read", 1)
    await second.end(True)
    await story.strong.put("read", 1)


@pytest.mark.parametrize("commit", [True, False])
@told
async def test_a_locked_key_outlives_its_ttl_and_its_lease_until_the_decision(story, commit):
    kv, table = story.admin, story.strong
    lock = await kv.lock("app.job")
    await table.put_many({"read": 1, "written": 0}, ttl=1)

    async def fenced(store):
        await store.check_fence(lock.fence)
        await read_and_write(store)

    paused = await pause(kv, fenced)
    await lock.lease.revoke()
    await asyncio.sleep(3)
    assert await table.get_many(["read", "written"]) == {"read": 1, "written": 0}
    assert await lock.holder() is not None
    await paused.end(commit)
    assert await table.get_many(["read", "written"]) == {}
    assert await lock.holder() is None
    store = story.node(await story.cluster.leader()).strong.state.store
    for kind in (keys.OVERDUE, keys.LOCKED, keys.PREPARED, keys.ATTACHED):
        assert list(store.scan(*keys.of_kind(kind))) == []


@told
async def test_a_prepared_message_is_published_though_the_topic_fills_and_the_token_goes(story):
    kv, partner = story.admin, story.client(story.token)
    await kv.create_topic("app.events", max_messages=1)
    topic = kv.topic("app.events")
    group = await topic.subscribe("readers")

    async def publish(store):
        async with partner.join(store.handle) as part:
            await part.publish("app.events", "prepared")

    paused = await pause(kv, publish)
    await topic.publish("plain")
    with pytest.raises(Throttled):
        await pause(kv, publish)
    with pytest.raises(Contention):
        await kv.drop_topic("app.events")
    await kv.rotate_token("app")
    await paused.end(True)
    assert [message.value for message in await group.receive(10)] == ["plain", "prepared"]


@told
async def test_what_could_fail_later_is_refused_at_prepare(story, monkeypatch):
    kv = story.admin
    await kv.create_topic("app.events")
    group = await kv.topic("app.events").subscribe("readers")
    await kv.topic("app.events").publish(1)
    (message,), lease = await group.receive(1), await kv.lease(60)
    monkeypatch.setattr(locks, "MOST_KEYS_PER_NAMESPACE", 2)
    for work, error in (
        (lambda store: store.ack(message), Unsupported),
        (lambda store: store.table(TABLE).put("k", 1, lease=lease), Unsupported),
        (lambda store: store.table(TABLE).incr("k", -1, min=0), ConditionFailed),
        (read_and_write, Throttled),
        (lambda store: store.commit(), Invalid),
    ):
        with pytest.raises(error):
            await pause(kv, work)
    assert [each async for each in kv.list_workflows(only="unfinished")] == []
    await story.strong.put("k", 1)


@told
async def test_the_deadline_frees_the_locks_and_the_late_commit_is_refused(story):
    paused = await pause(story.admin, read_and_write, lifetime=1)
    await asyncio.sleep(2)
    await story.strong.put("written", 1)
    with pytest.raises(Conflict, match="aborted first"):
        await paused.end(True)
    assert await story.strong.get("written") == 1
    assert (paused.resource.prepared, paused.resource.committed) == ({}, [])
