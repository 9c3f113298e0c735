import asyncio
from random import Random

import pytest

from kvstore.sharing import meter
from kvstore.state import keys
from kvstore_chaos.simulator.disk import Disk
from kvstore_client import Delete, Denied, Invalid, Put, StorageFull
from tests.messages.helpers import drain, open_topic, service
from tests.simulator.story import told
from tests.workflows.test_sagas import LEDGER, step

KILOBYTE = bytes(1000)


async def quota(client):
    return next(each for each in await client.list_quotas() if each.namespace == "app")


async def fill(story, name="app"):
    await story.admin.ensure_table(f"{name}.ballast")
    await story.admin.table(f"{name}.ballast").put("k", KILOBYTE)
    await story.admin.set_quota(name, max_bytes=1000)
    await asyncio.sleep(0.2)


@pytest.mark.parametrize("mode", ["strong", "eventual", "quorum"])
@told
async def test_a_full_namespace_reads_and_deletes_and_then_writes_again(story, mode):
    await story.admin.ensure_table("app.t", mode=mode)
    await story.admin.set_quota("app", max_bytes=10_000)
    table = story.client(story.token).table("app.t")
    with pytest.raises(StorageFull, match="'app' has reached its quota"):
        for number in range(12):
            await table.put(f"k{number}", KILOBYTE)
            await asyncio.sleep(0.2)
    assert number == 10 and (await quota(story.admin)).full
    assert await table.get("k0") == KILOBYTE
    other = await service(story, "other")
    await other.table((await other.create_table("other.t", mode=mode)).name).put("k", KILOBYTE)
    await table.delete("k0")
    await asyncio.sleep(0.2)
    await table.put("again", 1)


@told
async def test_messages_count_and_a_full_namespace_can_still_be_drained(story):
    await story.admin.set_quota("app", max_bytes=5000)
    topic, group = await open_topic(story, "g")
    guest, stranger = await service(story, "guest"), await service(story, "stranger")
    await topic.grant("guest", publish=True)
    producer = story.admin.producer("app.p")
    await producer.prepare(topic, "half", id="h")
    await topic.publish(bytes(5000))
    await asyncio.sleep(0.2)
    for call in (guest.topic("app.events").publish(1), producer.prepare(topic, 2, id="i")):
        with pytest.raises(StorageFull):
            await call
    with pytest.raises(Denied):
        await stranger.topic("app.events").publish(1)
    await producer.commit("h")
    assert await drain(group) == [bytes(5000), "half"]
    await topic.publish(3)


@told
async def test_only_what_adds_is_refused_in_transactions_and_in_a_mixed_batch(story):
    await story.strong.put_many({"a": 1, "b": 2})
    own = story.client(story.token)
    lease = await own.lease(5, keep_alive=False)
    await fill(story)
    both = own.atomic(Put("app.strong", "c", 3)), own.atomic(Delete("app.strong", "a"))
    refused, applied = await asyncio.gather(*both, return_exceptions=True)
    assert isinstance(refused, StorageFull) and applied.revision
    with pytest.raises(StorageFull):
        await own.transact(lambda tx: tx.table("app.strong").put("c", 3))
    await own.transact(lambda tx: tx.table("app.strong").delete("b"))
    await lease.renew()
    assert (await story.strong.snapshot())[0] == {}
    await story.admin.set_quota("app", max_bytes=None)
    await own.table("app.strong").put("c", 3)


@told
async def test_a_workflow_that_has_begun_finishes_and_no_other_starts(story):
    story.shop, story.calls = await service(story, "shop"), []
    await story.shop.create_table(LEDGER)
    own, go_on = story.client(story.token), asyncio.Event()
    async with step(story, "a", before=lambda _: go_on.wait()), step(story, "b"):
        run = await own.saga("app.o/1", ["shop.a", "shop.b"], "tea")
        await fill(story, "app")
        await fill(story, "shop")
        with pytest.raises(StorageFull):
            await own.saga("app.o/2", ["shop.a"], "tea")
        go_on.set()
        assert (await run.wait()).status == "completed"


@pytest.mark.parametrize("seed", range(3))
def test_the_count_is_exact_though_it_is_taken_under_writes_drops_and_restarts(
    story, seed, monkeypatch
):
    monkeypatch.setattr(meter, "_COUNTED_BYTES_PER_TICK", 20_000)
    random, admin = Random(seed), story.admin
    story.do(admin.create_table("app.doomed"))
    tables = [admin.table(f"app.{name}") for name in ("strong", "eventual", "doomed")]

    async def churn(rounds):
        for _ in range(rounds):
            table, ttl = random.choice(tables), random.choice([None, 0.3])
            some = [f"k{random.randrange(60)}" for _ in range(20)]
            await table.put_many({key: bytes(random.randrange(300)) for key in some}, ttl=ttl)
            await table.delete(some[0])
            await asyncio.sleep(0.03)

    story.do(churn(12))
    story.do(admin.set_quota("app", max_bytes=10**9))
    assert story.do(quota(admin)).counting
    story.do(churn(12))
    story.do(admin.drop_table(tables.pop().name))
    topic, *_ = story.do(open_topic(story, "g", "h"))
    story.do(topic.publish(KILOBYTE))
    story.do(topic.group("h").drop())
    story.kill("n2")
    story.restart("n2")
    story.do(churn(12))
    story.wait(3)
    for name in story.nodes:
        node = story.node(name)
        stored = sum(
            len(key) + len(row)
            for store in (node.strong.state.store, node.modes["eventual"].replica.store)
            for kind in (keys.DATA, keys.TOPIC)
            for key, row in store.engine.scan(*keys.of_kind(kind))
        )
        shown = node.status()["namespaces"]["app"]
        assert (shown["stored_bytes"], shown["counting"]) == (stored, False)


@told
async def test_quotas_are_the_admins_and_one_service_sees_nothing_of_another(story):
    own = story.client(story.token)
    await service(story, "other")
    await story.admin.set_quota("app", max_bytes=5000)
    await story.admin.set_quota("app", max_rate=900)
    [shown] = await own.list_quotas()
    assert (shown.namespace, shown.max_bytes, shown.max_rate) == ("app", 5000, 900)
    assert "other" not in repr(await own.status()) + repr(await own.cluster_status())
    with pytest.raises(Denied):
        await own.set_quota("app", max_bytes=None)
    for bad in ({"max_bytes": 0}, {"max_rate": 1.5}, {"rate": 1}):
        with pytest.raises(Invalid):
            await story.admin.set_quota("app", **bad)
    await story.admin.drop_namespace("app", force=True)
    await story.admin.create_namespace("app")
    assert (await quota(story.admin)).max_bytes is None


def test_tiny_writes_over_large_rows_read_few_of_them_and_the_count_recovers(monkeypatch):
    monkeypatch.setattr(meter, "_MOST_REPLACED_BYTES", 100_000)
    prefix, watcher, read = keys.DATA + keys.number(1), meter.Meter(), []
    disk = Disk(Random(0), lambda: 0.0, lambda seconds, callback: callback())
    watcher.follow([prefix])
    engine = watcher.watching("v", disk.volume("v")).open_engine("e")
    engine.count_some()
    names = [prefix + b"%02d" % number for number in range(40)]
    engine.write(dict.fromkeys(names, bytes(30_000)))
    get = engine.get
    engine.get = lambda key: read.append(key) or get(key)
    engine.write(dict.fromkeys(names, b"x"))
    assert len(read) == 4 and watcher.is_counting([prefix])
    engine.count_some()
    assert watcher.size_bytes([prefix]) == 40 * (len(names[0]) + 1)
