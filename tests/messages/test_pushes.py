"""The replicated side of pushing. Nothing here is sent: the test plays the sender."""

import asyncio

import pytest

from kvstore.leading.pushes import MOST_OUT_PER_GROUP
from kvstore_client import Denied, Invalid
from tests.messages.helpers import listed, open_topic
from tests.simulator.story import told

BASE = "https://hooks.example/app"


async def sender(story):
    return story.node(await story.cluster.leader()).strong.desk.pushes


def take(pushes):
    taken = asyncio.get_running_loop().create_future()
    pushes.take(100, taken.set_result)
    return taken


@told
async def test_only_urls_under_an_allowed_base_can_be_subscribed(story):
    (topic,) = await open_topic(story)
    with pytest.raises(Denied):
        await story.client(token=story.token).allow_push("app", [BASE])
    await story.admin.allow_push("app", [BASE + "/", "https://other.example"])
    for url in (BASE + "x", "http://hooks.example/app", "https://other.example.net"):
        with pytest.raises(Denied):
            await topic.push("g", url)
    for url in (BASE + "/../x", BASE + "/%2E%2e/x", "https://other.example@a.example", BASE + "\n"):
        with pytest.raises(Invalid):
            await topic.push("g", url)
    assert await topic.push("g", BASE) == await topic.push("g", BASE + "/paid?v=1")


@told
async def test_a_push_is_retried_to_a_visible_end_and_obeys_the_list_at_each_attempt(story):
    (topic,) = await open_topic(story)
    await story.admin.allow_push("app", [BASE])
    secret = await topic.push("g", BASE, retry=[0.1], max_attempts=3)
    pushes = await sender(story)
    waiting = take(pushes)
    await topic.publish_many(["good", "bad"])
    good, bad = await waiting
    assert (good.url, good.secret, good.attempt) == (BASE, secret, 1)
    pushes.settle(good, None)
    pushes.settle(bad, "503")
    (again,) = await take(pushes)
    assert (again.id, again.attempt) == (bad.id, 2)
    await story.admin.allow_push("app", [])
    pushes.settle(again, "503")
    waiting = take(pushes)
    await asyncio.sleep(1)
    (letter,) = await listed(topic.group("g").dead_letters())
    assert (letter.value, letter.attempts, waiting.done()) == ("bad", 3, False)
    assert "admin allows" in letter.error


@told
async def test_a_slow_endpoint_holds_up_no_other(story):
    (topic,) = await open_topic(story)
    await story.admin.allow_push("app", [BASE])
    for group in ("slow", "quick"):
        await topic.push(group, BASE)
    await topic.publish_many(range(40))
    pushes, sent = await sender(story), []
    while sent.count("app.quick") < 40:
        for delivery in await take(pushes):
            sent.append(delivery.group)
            if delivery.group == "app.quick":
                pushes.settle(delivery, None)
    assert sent.count("app.slow") == MOST_OUT_PER_GROUP
