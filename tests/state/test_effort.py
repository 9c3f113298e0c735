"""However little a request says, the work that it sets off at once is bounded."""

import asyncio
from collections import Counter

import pytest

from kvstore.protocol import encode
from kvstore.replication.eventual import reads
from kvstore.replication.strong import proposals
from kvstore.settings import Tuning
from kvstore.state import core, keys, machine
from kvstore.state.workflows import progress, rows
from kvstore.storage.store import Store
from kvstore_client import ConditionFailed, Put, TooLarge, limits
from kvstore_client.messaging.calls import Calls
from tests.commits.pausing import pause
from tests.simulator.story import told
from tests.workflows.test_commands import expose, reply, start, take

VALUE = bytes(1000)
KEYS = [f"k{number}" for number in range(60)]


@pytest.fixture
def calls(story):
    return Calls(story.admin._driver, 30.0)


@pytest.fixture
def most_in_an_entry(story, monkeypatch):
    """Spies on a function that takes the state first. Returns its most calls in one entry."""
    leaders = story.node(story.roles()[0]).strong.state

    def spy_on(owner, name, counts=lambda *_: True):
        function, by_entry = getattr(owner, name), Counter()

        def spy(state, *arguments):
            by_entry[state.position.index] += state is leaders and counts(*arguments)
            return function(state, *arguments)

        monkeypatch.setattr(owner, name, spy)
        return lambda: max(by_entry.values())

    return spy_on


@pytest.fixture
def looks(most_in_an_entry, monkeypatch):
    for module in (machine, core):
        monkeypatch.setattr(module, "SHARE_BYTES", 10 * len(VALUE))
    return most_in_an_entry(core.State, "examine", lambda key: key[:1] == keys.DATA)


@told
async def test_conditions_on_large_values_are_spread_over_entries_and_each_applies_once(
    story, looks
):
    table = story.strong
    revision = await table.put_many(dict.fromkeys(KEYS, VALUE))
    # Each timeout makes a batch of its own, so that whole batches are turned away too.
    deletes = [
        table.delete(key, if_revision=revision - number % 2, timeout=20 + number % 3)
        for number, key in enumerate(KEYS)
    ]
    results = await asyncio.gather(*deletes, return_exceptions=True)
    assert [type(result) for result in results] == [int, ConditionFailed] * 30
    assert list(await table.get_many(KEYS)) == KEYS[1::2]
    assert looks() <= 12


@told
async def test_a_namespace_gains_no_share_by_having_many_tokens(story, looks):
    tokens = [await story.admin.create_token("app", f"t{number}") for number in range(20)]
    tables = [story.client(token).table("app.strong") for token in tokens]
    await asyncio.gather(*(table.put("warm", 1) for table in tables))
    await story.strong.put_many(dict.fromkeys(KEYS, VALUE))
    await asyncio.gather(*(tables[number % 20].delete(key) for number, key in enumerate(KEYS)))
    assert await story.strong.get_many(KEYS) == {}
    assert looks() <= 12


@told
async def test_large_values_that_expire_together_go_over_several_entries(story, looks):
    for key in KEYS:
        await story.strong.put(key, VALUE, ttl=10 - story.loop.now)
    await asyncio.sleep(12)
    assert await story.strong.get_many(KEYS) == {} and looks() <= 12


@pytest.mark.parametrize("expires", [False, True])
@told
async def test_ending_a_lease_reads_no_value_even_of_keys_that_left_it(story, monkeypatch, expires):
    lease = await story.admin.lease(5, keep_alive=False)
    await story.admin.atomic(*(Put("app.strong", key, VALUE, lease=lease) for key in KEYS))
    await story.strong.put_many(dict.fromkeys(KEYS[::2], VALUE))
    read, get = [], Store.get
    monkeypatch.setattr(Store, "get", lambda store, key: read.append(key[:1]) or get(store, key))
    await (asyncio.sleep(6) if expires else lease.revoke())
    assert keys.DATA not in read
    assert list(await story.strong.get_many(KEYS)) == KEYS[::2]


@told
async def test_leases_revoked_together_go_over_several_entries(
    story, most_in_an_entry, monkeypatch
):
    monkeypatch.setattr(machine, "SHARE_BYTES", 100_000)
    leases = [await story.admin.lease(60, keep_alive=False) for _ in range(4)]
    await story.admin.atomic(
        *(Put("app.strong", key, 0, lease=leases[number % 4]) for number, key in enumerate(KEYS))
    )
    deletes = most_in_an_entry(core.State, "write", lambda key, *_: key[:1] == keys.DATA)
    await asyncio.gather(*(lease.revoke() for lease in leases))
    assert await story.strong.get_many(KEYS) == {} and deletes() == 15


@told
async def test_one_write_that_would_read_too_much_is_refused_whole(story, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXAMINED_BYTES", 10 * len(VALUE))
    await story.strong.put_many(dict.fromkeys(KEYS, VALUE))
    with pytest.raises(TooLarge, match="stored values"):
        await story.strong.put_many(dict.fromkeys(KEYS, 1), ttl=5)
    for use in ("delete", "get"):
        with pytest.raises(TooLarge, match="stored values"):
            async with story.admin.transaction() as transaction:
                table = transaction.table("app.strong")
                await asyncio.gather(table.put("new", 1), *map(getattr(table, use), KEYS))
    with pytest.raises(TooLarge, match="stored values"):
        await pause(story.admin, lambda tx: tx.table("app.strong").put_many(dict.fromkeys(KEYS, 1)))
    assert await story.strong.get_many([*KEYS, "new"]) == dict.fromkeys(KEYS, VALUE)


def test_old_rows_for_snapshots_stay_bounded_inside_one_entry(make_story):
    story = make_story(tuning=Tuning(transaction_bytes=10 * len(VALUE))).with_tables()
    story.do(story.strong.put_many(dict.fromkeys(KEYS, VALUE)))
    story.do(story.admin.transaction())
    snapshots = story.node(story.roles()[0]).strong.desk.transactions._snapshots
    limit, sizes = snapshots._on_grown, []
    snapshots._on_grown = lambda: (sizes.append(snapshots.size_bytes), limit())
    story.do(story.strong.put_many(dict.fromkeys(KEYS, 1)))
    assert max(sizes) < 12 * len(VALUE)


@told
async def test_many_rows_make_many_entries_and_another_token_does_not_wait_for_them(
    story, most_in_an_entry, monkeypatch
):
    monkeypatch.setattr(proposals, "_ENTRY_ROWS", 50)
    monkeypatch.setattr(proposals, "_UNAPPLIED_ROWS", 100)
    quiet = story.client(story.token).table("app.strong")
    await asyncio.gather(quiet.put("k", 0), story.strong.put("k", 0))
    writes = most_in_an_entry(core.State, "write", lambda key, *_: key[:1] == keys.DATA)
    flood = [story.begin(story.strong.put_many(dict.fromkeys(KEYS, 1))) for _ in range(40)]
    await flood[0]
    revision = await quiet.put("k", 1)
    assert sum(each < revision for each in await asyncio.gather(*flood)) < 10
    assert writes() <= len(KEYS) + 1


@told
async def test_reads_of_many_sets_come_in_parts_or_are_refused(story, monkeypatch):
    monkeypatch.setattr(reads, "MOST_CELLS", 50)
    monkeypatch.setattr(reads, "_PAGE_CELLS", 15)
    table, names, members = story.table("eventual", "n1"), KEYS[:9], list(range(10))
    for name in names:
        await table.add(name, *members)
    merged, merge = Counter(), reads.Reading._merged
    monkeypatch.setattr(
        reads.Reading, "_merged", lambda own, group: merged.update([own]) or merge(own, group)
    )
    assert await asyncio.gather(*map(table.get, names)) == [members] * 9
    assert [entry.key async for entry in table.scan()] == names
    assert max(merged.values()) == 2
    assert len(await table.get_many(names[:5])) == 5
    with pytest.raises(TooLarge, match="fewer keys"):
        await table.get_many(names)


@told
async def test_replies_to_large_workflows_are_taken_over_several_entries(
    story, calls, most_in_an_entry, monkeypatch
):
    await expose(calls, "app.s")
    plan = [(f"s{number}", "app.s", 0, 10**6, encode(VALUE * 5)) for number in range(2)]
    for name in KEYS[:20]:
        await calls.join("start_workflow", (f"app.{name}", "saga", encode(None), plan))
    receipts = await take(calls, "app.s")
    monkeypatch.setattr(progress, "MOST_MOVED_BYTES", 30 * len(VALUE))
    monkeypatch.setattr(progress, "_ROW_BYTES", 30)
    saves = most_in_an_entry(rows, "save")
    await asyncio.gather(*(reply(calls, receipt) for receipt in receipts))
    await asyncio.sleep(2)
    assert [each.status async for each in story.admin.list_workflows()] == ["completed"] * 20
    assert saves() <= 12


@told
async def test_a_forced_drop_withdraws_its_workflows_commands_over_several_entries(
    story, calls, most_in_an_entry, monkeypatch
):
    monkeypatch.setattr(progress, "_MOST_ABANDONED_STEPS", 7)
    await story.admin.create_namespace("going")
    await expose(calls, "app.s", callers=["going"])
    await asyncio.gather(*(start(calls, f"going.{name}", ("app.s", 0, 10**6)) for name in KEYS))
    withdrawals = most_in_an_entry(progress, "withdraw")
    await story.admin.drop_namespace("going", force=True)
    await asyncio.sleep(2)
    assert (await calls.read("describe_topic", "app.s:steps"))["messages"] == 0
    assert withdrawals() == 7
    for node in story.cluster.running():
        assert list(node.strong.state.store.scan(*keys.of_kind(keys.WORKFLOW))) == []
