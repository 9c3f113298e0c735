import asyncio

import pytest

from kvstore.state import keys
from kvstore.state.topics import chains
from kvstore_client import Denied, Invalid, NotFound
from kvstore_client.chains import CHAIN_HEADER, EVENT_HEADER, MAX_DEPTH, MAX_EVENTS, ChainTooLong
from kvstore_client.messaging import Publish
from tests.simulator.story import told


@pytest.fixture
def story(story):
    """`app` publishes what is placed, and `pay` may subscribe to that."""
    story.app = story.client(story.token)
    story.pay = story.client(story.do(story.admin.create_namespace("pay")))
    for name in ("app.placed", "pay.paid"):
        story.do(story.admin.create_topic(name))
    story.placed = story.app.topic("app.placed")
    story.do(story.placed.grant("pay"))
    return story


async def settled(client, name="app.1"):
    await asyncio.sleep(10)
    return await client.chain(name)


async def chain_rows(story):
    store = story.node(await story.cluster.leader()).strong.state.store
    return list(store.scan(*keys.of_kind(keys.CHAIN)))


@pytest.mark.parametrize("how", ["plainly", "many", "transaction", "atomic", "half"])
@told
async def test_whatever_a_handler_publishes_inherits_the_id(story, how):
    pay, paid = story.pay, story.pay.topic("pay.paid")

    @pay.consumer("app.placed", "charge", transactional=how == "transaction", concurrency=3)
    async def charge(message, tx=None):
        await asyncio.sleep(0.1)  # so that all three handlers overlap
        if how == "half":
            await pay.producer("pay.bank").prepare(paid, 1, id=str(message.id))
            await pay.producer("pay.bank").commit(str(message.id))
        else:
            await {
                "plainly": lambda: paid.publish(1),
                "many": lambda: paid.publish_many([1]),
                "transaction": lambda: tx.publish(paid, 1),
                "atomic": lambda: pay.atomic(Publish(paid, 1)),
            }[how]()

    for chain in ("app.1", None, "app.2"):
        await story.placed.publish(0, chain=chain)
    async with charge, pay.consumer("pay.paid", "ship")(lambda message: None):
        infos = [await settled(story.admin, name) for name in ("app.1", "app.2")]
    for info in infos:
        assert info.status == "finished"
        assert [(e.cause, e.topic) for e in info.events] == [(None, "app.placed"), (0, "pay.paid")]


@told
async def test_a_handler_can_publish_outside_its_chain_and_that_costs_no_row(story):
    paid = story.pay.topic("pay.paid")
    await story.placed.publish(0)
    assert await chain_rows(story) == []
    await story.placed.publish(0, chain="app.1")
    async with story.pay.consumer("app.placed", "g")(lambda _: paid.publish(1, chain="")):
        assert len((await settled(story.app)).events) == 1
    assert [each.headers async for each in paid.unfinished()] == [{}, {}]


@told
async def test_the_owner_sees_where_it_stalled_but_no_topic_or_error_of_another(story):
    paid = story.pay.topic("pay.paid")
    await story.placed.publish(0, chain="app.1")
    async with story.pay.consumer("app.placed", "charge")(lambda _: paid.publish(1)):
        info = await settled(story.app)
    assert (info.status, info.events[1].state) == ("stalled", "no_subscriber")
    ship = await paid.subscribe("ship")
    assert (await story.app.chain("app.1")).status == "running"
    await (await ship.receive())[0].reject("no van")

    async def last(client):
        event = (await client.chain("app.1")).events[-1]
        return event.topic, event.state, event.groups

    assert await last(story.admin) == ("pay.paid", "dead", {"pay.ship": ("dead", 1, "no van")})
    assert await last(story.app) == (None, "dead", {})
    await paid.grant("app")
    assert await last(story.app) == ("pay.paid", "dead", {})
    with pytest.raises(Denied):
        await story.pay.chain("app.1")


@told
async def test_only_a_namespace_that_was_sent_an_event_can_add_to_its_chain(story):
    paid = story.pay.topic("pay.paid")
    await story.placed.subscribe("own")
    await story.placed.publish(0, chain="app.1")
    await story.placed.subscribe("other")
    await story.pay.topic("app.placed").subscribe("too-late")
    with pytest.raises(Denied):
        await paid.publish(1, chain="app.1")
    with pytest.raises(Invalid):
        await paid.publish(1, headers={CHAIN_HEADER: "pay"})
    for name, number in [("app.1", n) for n in ("0", "1", "-1", "x", "")] + [("none.1", "0")]:
        await paid.publish(1, headers={CHAIN_HEADER: name, EVENT_HEADER: number})
    assert len((await story.app.chain("app.1")).events) == 1
    assert [each.headers async for each in paid.unfinished()] == [{}] * 6


@pytest.mark.parametrize(("fan_out", "events"), [(1, MAX_DEPTH), (3, MAX_EVENTS)])
@told
async def test_a_cycle_is_stopped_at_once_as_a_dead_letter(story, fan_out, events):
    @story.app.consumer("app.placed", "echo", transactional=True, concurrency=50)
    async def echo(message, tx):
        for _ in range(fan_out):
            await tx.publish("app.placed", 0)

    await story.placed.publish(0, chain="app.1")
    async with echo:
        info = await settled(story.app)
    assert (info.status, len(info.events)) == ("stalled", events)
    state, attempts, error = info.events[-1].groups["app.echo"]
    assert (state, attempts) == ("dead", 1) and "cycle" in error


@told
async def test_a_half_message_starts_its_chain_only_when_it_commits(story):
    producer = story.app.producer("app.shop")
    await producer.prepare("app.placed", 0, id="1", chain="app.1")
    assert await chain_rows(story) == []
    await producer.commit("1")
    await story.placed.publish_many([1, 2], chain="app.1")
    assert [event.cause for event in (await story.app.chain("app.1")).events] == [None] * 3


@told
async def test_one_write_cannot_overfill_a_chain(story):
    with pytest.raises(ChainTooLong):
        await story.app.atomic(*[Publish("app.placed", 0, chain="app.1")] * (MAX_EVENTS + 1))
    assert await chain_rows(story) == []


@told
async def test_a_chain_is_collected_and_its_late_messages_still_flow(story, monkeypatch):
    monkeypatch.setattr(chains, "KEPT_MS", 1000)
    paid = story.pay.topic("pay.paid")
    await story.placed.publish(0, chain="app.1", delay=2)
    await asyncio.sleep(2.5)
    assert await story.app.chain("app.1")
    await asyncio.sleep(1)
    async with story.pay.consumer("app.placed", "charge")(lambda _: paid.publish(1)):
        with pytest.raises(NotFound):
            await settled(story.app)
    assert (await chain_rows(story), (await paid.info()).messages) == ([], 1)
