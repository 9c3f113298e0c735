import asyncio
from functools import partial
from random import Random

import pytest

from kvstore.state import keys
from kvstore.state.attachments import Attachments
from kvstore.state.core import deadline_of
from kvstore_client import ConditionFailed, Contention, Denied, Invalid, LeaseNotFound, limits
from kvstore_client.wire import LEASED
from tests.simulator.story import told

TABLE = "app.strong"


async def present(story):
    return [entry.key async for entry in story.strong.scan()]


@told
async def test_attached_keys_live_while_it_is_renewed_and_then_go_together(story):
    lease = await story.admin.lease(0.3)
    for key in ("a", "b", "detached", "deleted"):
        await story.strong.put(key, 0, lease=lease)
    await story.strong.incr("a")
    await story.strong.update("b", lambda value: value + 1)
    await story.strong.put("detached", 1)
    await story.strong.delete("deleted")
    await asyncio.sleep(2)
    assert lease.alive
    assert (await story.strong.entry("a")).ttl is None

    watch = await story.strong.watch()
    lease.stop_renewing()
    gone = await anext(watch.batches())
    assert [(event.kind, event.key) for event in gone] == [("delete", "a"), ("delete", "b")]
    assert await present(story) == ["detached"]
    with pytest.raises(LeaseNotFound):
        await story.strong.put("late", 1, lease=lease)
    store = story.node(await story.cluster.leader()).strong.state.store
    for kind in (keys.ATTACHED, keys.LEASE_OF):
        assert list(store.scan(*keys.of_kind(kind))) == []


@told
async def test_the_index_is_exact_after_any_writes_and_when_it_is_opened_again(story):
    random, tables = Random(1), [story.strong, story.admin.table("app.second")]
    await story.admin.create_table("app.second")
    leases = [await story.admin.lease(600, keep_alive=False) for _ in range(2)]
    options = [{}, {"ttl": 600}, {"keep_ttl": True}, *({"lease": each} for each in leases)]
    state = story.node(await story.cluster.leader()).strong.state
    for _ in range(80):
        table, key = random.choice(tables), random.choice("abc")
        others = [table.delete, table.incr, partial(table.touch, ttl=600)]
        await random.choice(others + [partial(table.put, value=0, **each) for each in options])(key)
        index = Attachments(state.store)
        rows = list(state.store.scan(*keys.of_kind(keys.DATA)))
        for lease in leases:
            held = [key for key, row in rows if deadline_of(row) == LEASED | lease.id]
            assert held == index.keys_of(lease.id) and len(held) == index.count(lease.id)
            assert held == [key for key, _ in rows if index.lease_of(key) == lease.id]
    await tables[1].put("dropped", 0, lease=leases[0])
    await story.admin.drop_table("app.second")
    await asyncio.gather(*(lease.revoke() for lease in leases))
    assert list(state.store.scan(*keys.of_kind(keys.LEASE_OF))) == []


@told
async def test_another_namespace_cannot_use_renew_or_revoke_it(story):
    lease = await story.client(story.token).lease(60)
    other = story.client(await story.admin.create_namespace("other"))
    await other.create_table("other.t")
    stolen = other.lease(60)
    stolen.id = lease.id
    for call in (other.table("other.t").put("k", 1, lease=lease), stolen.renew(), stolen.revoke()):
        with pytest.raises(LeaseNotFound):
            await call
    await lease.renew()


@told
async def test_a_lease_holds_a_bounded_number_of_keys(story, monkeypatch):
    monkeypatch.setattr(limits, "MAX_KEYS_PER_LEASE", 2)
    lease = await story.admin.lease(60)
    for key in "abab":
        await story.strong.put(key, 0, lease=lease)
    with pytest.raises(Invalid, match="at most 2 keys"):
        await story.strong.put("c", 0, lease=lease)
    await story.strong.delete("a")
    await story.strong.put("c", 0, lease=lease)
    await story.strong.put("c", "detached")
    await story.strong.put("d", 0, lease=lease)
    await lease.revoke()
    assert await present(story) == ["c"]


def test_a_deposed_leader_cannot_end_a_lease_that_its_successor_renewed(story):
    old, *_ = story.roles()
    lease = story.do(story.admin.lease(8))
    story.do(story.strong.put("k", 1, lease=lease))
    story.machines[old].pause()
    story.wait(20)
    story.machines[old].resume()
    story.wait(3)
    assert lease.alive
    assert story.do(present(story)) == ["k"]


def test_elections_neither_reset_a_lease_nor_shorten_it(story):
    story.do(story.strong.put("k", 1, lease=story.do(story.admin.lease(5, keep_alive=False))))
    granted_at = story.loop.now
    for _ in range(4):
        story.wait(1)
        leader, *_ = story.roles()
        story.machines[leader].clock_shift += 3600 * (leader == "n1")
        story.kill(leader)
        assert story.do(present(story)) == ["k"]
        story.restart(leader)
    story.wait(granted_at + 5.5 - story.loop.now)
    assert story.do(present(story)) == []


@told
async def test_a_lock_is_fair_and_exclusive_and_its_tokens_rise(story):
    order, tokens, inside = [], [], []

    async def contend(number):
        await asyncio.sleep(number * 0.1)
        async with story.client(story.token).lock("app.job") as lock:
            inside.append(number)
            await asyncio.sleep(1)
            assert inside == [number]
            order.append(inside.pop())
            tokens.append(lock.token)

    started_at = story.loop.now
    await asyncio.gather(*map(contend, range(6)))
    assert (order, tokens) == (list(range(6)), sorted(set(tokens)))
    assert story.loop.now - started_at < 6.5


@told
async def test_a_holder_that_stalls_past_its_lease_is_fenced_off(story):
    stalled = await story.admin.lock("app.job", ttl=0.5)
    await story.strong.put("k", "first", fence=stalled.fence)
    stalled.lease.stop_renewing()
    successor = await story.admin.lock("app.job")
    await story.strong.put("k", "second", fence=successor.fence)

    for write in (
        story.strong.put("k", 0, fence=stalled.fence),
        story.strong.delete("k", fence=stalled.fence),
    ):
        with pytest.raises(ConditionFailed):
            await write
    with pytest.raises(ConditionFailed):
        async with story.admin.transaction() as tx:
            await tx.check_fence(stalled.fence)
            await tx.table(TABLE).put("k", 0)
    with pytest.raises(LeaseNotFound, match="was lost"):
        await stalled.release()
    assert await story.strong.get("k") == "second"


@told
async def test_a_waiter_whose_lease_ran_out_is_told_so_and_not_given_the_lock(story):
    holder = await story.admin.lock("app.job")
    waiter = story.admin.lock("app.job", ttl=0.3)
    waiting = asyncio.ensure_future(waiter.acquire())
    await asyncio.sleep(0.2)
    waiter.lease.stop_renewing()
    await asyncio.sleep(0.5)
    await holder.release()
    with pytest.raises(LeaseNotFound, match="while waiting"):
        await waiting
    assert not waiter.held


@pytest.mark.parametrize("release_after_ms", range(0, 60, 3))
@told
async def test_a_release_at_any_moment_of_queueing_wakes_the_waiter(story, release_after_ms):
    holder = await story.admin.lock("app.job")
    waiting = asyncio.ensure_future(story.client().lock("app.job").acquire())
    await asyncio.sleep(release_after_ms / 1000)
    await holder.release()
    await asyncio.wait_for(waiting, 0.2)


@told
async def test_giving_up_or_being_cancelled_leaves_the_queue(story):
    holder = await story.admin.lock("app.job")
    for wait in (0, 0.3):
        with pytest.raises(Contention):
            await story.admin.lock("app.job", wait=wait)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(story.admin.lock("app.job").acquire(), 1)
    await story.admin.lock("app.job/2", wait=0)
    await holder.release()
    await story.admin.lock("app.job", wait=0)


@told
async def test_observers_follow_an_election(story):
    leaders = story.admin.election("app.scheduler").holders()
    assert await anext(leaders) is None
    first = await story.client().election("app.scheduler", "host-1", ttl=1)
    assert (await anext(leaders)).value == "host-1"
    second = asyncio.ensure_future(story.client().election("app.scheduler", "host-2").acquire())
    first.lease.stop_renewing()
    leader = await anext(leaders)
    assert (leader.value, leader.revision) == ("host-2", await second)


def test_a_service_is_listed_while_it_lives_and_again_after_an_outage(story):
    web = story.client(story.do(story.admin.create_namespace("web")))
    _, cut_off, _ = story.roles()
    assert story.do(story.admin.discover("app.api")) == []
    registration = story.do(story.client(story.token, cut_off).register("app.api", "host-1", ttl=1))
    with pytest.raises(Denied):
        story.do(web.discover("app.api"))
    story.do(story.admin.grant("app.kv-services", "web"))
    assert story.do(web.discover("app.api")) == ["host-1"]

    story.isolate(cut_off)
    story.wait(3)
    assert story.do(web.discover("app.api")) == []
    story.heal()
    story.wait(3)
    assert story.do(web.discover("app.api")) == ["host-1"]
    story.do(registration.close())
    assert story.do(web.discover("app.api")) == []
