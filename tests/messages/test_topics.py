import asyncio
import itertools
from random import Random

import pytest

from kvstore_chaos.workloads.base import now
from kvstore_client import ConditionFailed, Denied, Invalid, NotFound, Put, Throttled
from kvstore_client.messaging import Ack, DeliveryExpired, Publish, TopicNotFound
from tests.messages.helpers import drain, listed, open_topic, service, topic_rows
from tests.simulator.story import CRAMPED, told


@told
async def test_every_group_gets_every_message_and_the_last_collects_it(story):
    topic, a, b = await open_topic(story, "a", "b")
    ids = await topic.publish_many(range(300))
    assert await drain(a) == list(range(300))
    progress = await topic.progress(ids[0])
    assert not progress.finished
    assert progress.groups == {"app.a": ("finished", 0), "app.b": ("pending", 0)}
    assert [each.id for each in await listed(topic.unfinished())] == ids
    assert await listed(topic.unfinished(older_than=60)) == []
    assert await drain(b) == list(range(300))
    assert (await topic.progress(ids[0])).finished
    assert len(topic_rows(story)) == 3  # the topic and two empty queues


@told
async def test_large_messages_come_a_few_at_a_time_and_are_collected_too(story):
    topic, group = await open_topic(story, "g")
    values = [bytes([n]) * 600_000 for n in range(3)]
    await topic.publish_many(values)
    first = await group.receive(10)
    assert [message.value for message in first] == values[:2]
    await group.ack_many(first)
    assert await drain(group) == values[2:]
    assert len(topic_rows(story)) == 2


@told
async def test_the_first_group_gets_what_was_published_before_it(story):
    (topic,) = await open_topic(story)
    assert not (await topic.progress(await topic.publish("early"))).finished
    first, second = await topic.subscribe("first"), await topic.subscribe("second")
    assert (await drain(first), await drain(second)) == (["early"], [])


@told
async def test_a_waiting_consumer_is_woken_and_a_delay_is_never_cut_short(story):
    topic, group = await open_topic(story, "g")
    started = now()
    await topic.publish("later", delay=3, headers={"trace": "t"})
    (message,) = await group.receive(wait=60)
    assert 3 <= now() - started < 3.3
    assert (message.value, message.headers, message.attempt) == ("later", {"trace": "t"}, 1)


@told
async def test_a_dead_letter_holds_its_key_until_it_is_replayed_or_dropped(story):
    topic, group = await open_topic(story, "g")
    first, second, _ = await topic.publish_many([1, 2, 3], key="k")
    await topic.publish("other", key="j")
    head, other = await group.receive(10)
    await other.ack()
    await head.reject("no such account")
    assert await group.receive(wait=5) == []
    (letter,) = await listed(group.dead_letters())
    assert (letter.id, letter.value, letter.error) == (first, 1, "no such account")
    assert await group.replay() == 1
    await (await group.receive())[0].ack()
    await (await group.receive())[0].reject()
    assert await group.drop_dead_letters([second, second, 999]) == 1
    assert await drain(group) == [3]


@told
async def test_retries_keep_their_gaps_which_have_a_floor_and_a_cap(story):
    topic, group = await open_topic(story, "g", retry=[1, 3], max_attempts=4)
    await topic.publish("x")
    times = []
    while messages := await group.receive(wait=5):
        times.append(now())
        await messages[0].retry("down")
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert all(due <= gap < due * 1.1 + 0.2 for gap, due in zip(gaps, [1, 3, 3], strict=True))
    assert [letter.attempts for letter in await listed(group.dead_letters())] == [4]
    for gaps in ([0], [0.01], [10**6], []):
        with pytest.raises(Invalid):
            await topic.subscribe("g", retry=gaps)


@told
async def test_only_real_deliveries_count_as_attempts(story):
    topic, group = await open_topic(story, "g", visibility=0.1, max_attempts=1)
    dying = asyncio.create_task(group.receive(wait=2))
    await asyncio.sleep(0.2)
    dying.cancel()
    await topic.publish("x")
    await asyncio.sleep(5)
    await (await group.receive(visibility=5))[0].release()
    assert [message.attempt for message in await group.receive()] == [1]


@told
async def test_a_consumer_that_timed_out_cannot_commit_and_one_that_extended_can(story):
    topic, group = await open_topic(story, "g", visibility=1)
    await topic.publish_many(["slow", "extended"])
    slow, extended = await group.receive(2)
    await extended.extend(5)
    await asyncio.sleep(1.5)
    with pytest.raises(DeliveryExpired):
        await story.admin.atomic(Put("app.strong", "slow", 1), Publish(topic, "reply"), Ack(slow))
    with pytest.raises(DeliveryExpired):
        await story.admin.atomic(Ack(extended), Ack(extended.receipt))
    async with story.admin.transaction() as tx:
        await tx.ack(extended)
        await tx.publish(topic, "done")
    assert await story.strong.get("slow") is None
    assert await group.ack_many([slow]) == [slow]
    assert not (await topic.progress(*tx.published)).finished
    assert sorted(await drain(group, wait=2)) == ["done", "slow"]


@told
async def test_a_message_takes_its_position_at_commit_so_a_slow_transaction_loses_none(story):
    topic, group = await open_topic(story, "g")
    slow = await story.client().transaction()
    await slow.publish(topic, "begun first")
    quick_id = await topic.publish("committed first")
    assert await drain(group) == ["committed first"]
    await slow.commit()
    assert slow.published == [quick_id + 1]
    with pytest.raises(ConditionFailed):
        await story.admin.atomic(Publish(topic, "no"), Put("app.strong", "k", 1, if_exists=True))
    assert await drain(group) == ["begun first"]


@told
async def test_a_full_topic_refuses_and_drops_nothing(story):
    topic, group = await open_topic(story, "g")
    await story.admin.ensure_topic(topic.name, max_messages=2)
    assert len({await topic.publish(1, idempotency_key="one") for _ in range(2)}) == 1
    with pytest.raises(Throttled):
        await topic.publish_many([2, 3])
    await topic.publish(2)
    with pytest.raises(Throttled):
        await topic.publish(3)
    assert await drain(group) == [1, 2]
    await topic.publish(3)


@told
async def test_a_namespace_reaches_only_what_it_was_granted(story):
    topic, own = await open_topic(story, "own")
    billing = await service(story, "billing")
    refusals = set()
    for name in ("app.events", "app.missing"):
        for call in (lambda t: t.subscribe("g"), lambda t: t.publish(1), lambda t: t.info()):
            with pytest.raises(Denied) as refusal:
                await call(billing.topic(name))
            refusals.add(str(refusal.value))
    assert len(refusals) == 1
    await topic.grant("billing")
    theirs = billing.topic(topic.name)
    await theirs.subscribe("g")
    assert [group.name for group in (await theirs.info()).groups] == ["billing.g"]
    assert await billing.list_topics() == []
    await topic.publish(1)
    (message,) = await own.receive()
    for call in (theirs.publish(1), theirs.group("app.own").receive(), theirs.grant("other")):
        with pytest.raises(Denied):
            await call
    with pytest.raises(DeliveryExpired):
        await billing.delivery(message.receipt).ack()

    await story.admin.drop_namespace("billing")
    with pytest.raises(Denied):
        await (await service(story, "billing")).topic(topic.name).subscribe("g")
    await message.ack()
    assert (await topic.info()).messages == 0


@told
async def test_what_is_dropped_is_reclaimed_and_not_confused_with_its_successor(story):
    topic, group = await open_topic(story, "g", visibility=1)
    ids = await topic.publish_many(range(1200), key="k")
    (message,) = await group.receive()
    await group.drop()
    group = await topic.subscribe("g")
    await topic.publish("new", key="k")
    assert await drain(group, wait=2) == ["new"]
    assert len(topic_rows(story)) == 2
    tx = await story.client().transaction()
    await tx.publish(topic, "for the old one")
    await story.admin.drop_topic(topic.name)
    await asyncio.sleep(0.5)
    assert topic_rows(story) == []
    await open_topic(story, "g")
    await topic.publish("newer")
    for call, error in (
        (message.ack(), DeliveryExpired),
        (topic.progress(ids[0]), NotFound),
        (tx.commit(), TopicNotFound),
    ):
        with pytest.raises(error):
            await call


@told
async def test_a_session_records_no_bodies(story):
    topic, group = await open_topic(story, "g")
    await topic.publish("a body to look for")
    await group.receive()
    await asyncio.sleep(0.2)
    rows = story.node("n1").strong.state.store.scan(b"", b"\xff")
    assert sum(b"a body to look for" in row for _, row in rows) == 1


@pytest.mark.parametrize("seed", range(3))
def test_replicas_agree_after_any_calls_with_restarts_and_snapshots(make_story, seed):
    story, random = make_story(tuning=CRAMPED, seed=seed).with_tables(), Random(seed)
    kv, held = story.admin, []
    topic, producer = kv.topic("app.t"), kv.producer("app.p", retry=[0.1], max_attempts=1)

    async def receive(group):
        held.extend(await group.receive(3, visibility=0.2))

    async def check_back():
        await receive(await producer.check_backs())

    async def settle():
        if held:
            await getattr(held.pop(), random.choice(["ack", "ack", "retry", "reject", "release"]))()

    async def call_at_random():
        name, key = random.choice("ab"), random.choice(["j", "k", None])
        half = str(random.randrange(20))
        calls = {
            lambda: kv.ensure_topic("app.t", max_messages=20): 3,
            lambda: kv.drop_topic("app.t"): 0.3,
            lambda: topic.subscribe(name, retry=[0.1], max_attempts=2): 3,
            lambda: topic.group(name).drop(): 1,
            lambda: topic.publish(
                "x" * random.choice([1, 1100]), key=key, delay=random.choice([0, 0.1])
            ): 8,
            lambda: receive(topic.group(name)): 8,
            lambda: topic.group(name).replay(): 1,
            lambda: kv.capture("app.strong", "app.t"): 1,
            lambda: story.strong.put(name, 1, ttl=0.05): 3,
            lambda: producer.prepare(topic, 1, id=half, key=key, check_after=0.01): 3,
            lambda: random.choice([producer.commit, producer.rollback])(half): 2,
            check_back: 2,
            settle: 10,
        }
        await asyncio.gather(
            random.choices([*calls], [*calls.values()])[0](), return_exceptions=True
        )

    for node in story.nodes:
        story.kill(node)
        for _ in range(100):
            story.do(call_at_random())
        story.restart(node)
        story.wait(2)
    story.until_equal()
    assert story.node("n1").strong.replica.snapshots_installed
