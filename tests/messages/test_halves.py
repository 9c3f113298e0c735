import asyncio

import pytest

from kvstore_client import Invalid, Throttled
from kvstore_client.messaging import AlreadyDecided
from tests.messages.helpers import drain, eventually, listed, open_topic, service
from tests.simulator.story import told


@told
async def test_a_half_is_hidden_until_committed_and_the_first_decision_is_final(story):
    topic, group = await open_topic(story, "g")
    producer = story.admin.producer("app.p")
    for name in ("yes", "yes", "no"):
        await producer.prepare(topic, name, id=name, headers={"id": "mine"})
    assert await drain(group) == []
    assert await producer.commit("yes") == await producer.commit("yes")
    await producer.rollback("no")
    await producer.rollback("late")
    late = producer.prepare(topic, 1, id="late")
    for call in (producer.rollback("yes"), producer.commit("no"), late):
        with pytest.raises(AlreadyDecided):
            await call
    assert [(m.value, m.headers) for m in await group.receive(9)] == [("yes", {"id": "mine"})]


@told
async def test_only_checks_really_sent_count_and_the_undecided_are_parked_to_be_resumed(story):
    topic, group = await open_topic(story, "g")
    producer, verdicts = story.admin.producer("app.p", retry=[0.1], max_attempts=2), [None, None]
    await producer.prepare(topic, "x", id="h", check_after=0.1)
    await asyncio.sleep(10)
    assert [(h.checks, h.parked) for h in await listed(producer.undecided())] == [(0, False)]
    async with producer.check(lambda half: verdicts.pop()):
        await asyncio.sleep(2)
        assert [(h.checks, h.parked) for h in await listed(producer.undecided())] == [(2, True)]
        with pytest.raises(Invalid):
            await (await producer.check_backs()).drop_dead_letters([1])
        verdicts.append(True)
        assert await producer.resume() == 1
        assert await drain(group, wait=1) == ["x"]


@told
async def test_a_slow_commit_ends_the_checks_and_one_failing_check_stops_no_other(story):
    topic, group = await open_topic(story, "g")
    producer, asked = story.admin.producer("app.p", retry=[0.5]), []
    for name in ("slow", "fine"):
        await producer.prepare(topic, name, id=name, check_after=0.1)

    @story.client().producer("app.p").check
    def check(half):
        asked.append(half.id)
        return {"fine": True}[half.id]

    async with check:
        await eventually(lambda: asked.count("slow") == 2)
        await producer.commit("slow")
        await asyncio.sleep(5)
    assert asked == ["slow", "fine", "slow"]
    assert await drain(group) == ["fine", "slow"]
    assert await listed(producer.undecided()) == []


@told
async def test_a_half_reserves_room_until_it_is_decided_or_its_grant_ends(story):
    await story.admin.create_topic("app.small", max_messages=2)
    topic = story.admin.topic("app.small")
    guest = await service(story, "guest")
    await topic.grant("guest", publish=True)
    producer = guest.producer("guest.p")
    for name in ("a", "b"):
        await producer.prepare("app.small", name, id=name)
    for call in (producer.prepare("app.small", "c", id="c"), topic.publish("d")):
        with pytest.raises(Throttled):
            await call
    await producer.rollback("a")
    await topic.publish("d")
    with pytest.raises(Throttled):
        await topic.publish("e")
    await story.admin.drop_namespace("guest", force=True)
    await topic.publish("e")


@told
async def test_committing_many_large_halves_at_once_is_throttled_and_loses_none(story):
    topic, _ = await open_topic(story, "g")
    producer, names = story.admin.producer("app.p"), [str(number) for number in range(40)]
    for name in names:
        await producer.prepare(topic, bytes(1_000_000), id=name, check_after=600)
    outcomes = await asyncio.gather(*map(producer.commit, names), return_exceptions=True)
    assert [type(each) for each in outcomes] == [int] * 33 + [Throttled] * 7
    await asyncio.gather(*map(producer.commit, names))
    assert (await topic.info()).messages == 40
