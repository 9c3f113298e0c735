"""What the tests of messages share."""

import asyncio

from kvstore.state import keys
from kvstore_chaos.workloads.base import within


async def open_topic(story, *groups, name="app.events", **settings):
    await story.admin.create_topic(name)
    topic = story.admin.topic(name)
    return topic, *[await topic.subscribe(group, **settings) for group in groups]


async def service(story, name):
    return story.client(token=await story.admin.create_namespace(name))


async def drain(group, wait=0.2):
    values = []
    while messages := await group.receive(1000, wait=wait):
        values += [message.value for message in messages]
        assert await group.ack_many(messages) == []
    return values


async def listed(items):
    return [item async for item in items]


async def eventually(condition):
    async def holds():
        result = condition()
        return await result if asyncio.iscoroutine(result) else result

    assert await within(30, holds)


def topic_rows(story):
    state = story.node("n1").strong.state
    state.commit()
    return [key for key, _ in state.store.scan(*keys.of_kind(keys.TOPIC))]
