import asyncio

import pytest

from kvstore_client import Put, Throttled, Unsupported
from tests.messages.helpers import drain, eventually, open_topic, service
from tests.simulator.story import told


@told
async def test_every_change_is_published_and_a_full_topic_holds_writes_back(story):
    topic, group = await open_topic(story, "g")
    await story.strong.put("before", 0)
    await story.admin.capture("app.strong", topic.name)
    await story.admin.ensure_topic(topic.name, max_messages=1)
    revision = await story.strong.put("k", 1, ttl=1)
    for write in (story.strong.put("j", 2), story.admin.atomic(Put("app.strong", "j", 2))):
        with pytest.raises(Throttled):
            await write
    await asyncio.sleep(2)
    (put,) = await group.receive(5)
    assert (put.key, put.value) == ("k", 1)
    assert put.headers == {"table": "app.strong", "change": "put", "revision": str(revision)}
    await put.ack()
    assert await drain(group) == [None]  # the expiry
    await story.admin.drop_topic(topic.name)
    await story.strong.put("j", 2)
    with pytest.raises(Unsupported):
        await story.admin.capture("app.eventual", None)


@told
async def test_a_copy_starts_from_existing_data_follows_changes_and_is_reconciled(story):
    (topic,) = await open_topic(story)
    source, billing = story.strong, await service(story, "billing")
    await source.put_many({f"k{n}": n for n in range(1200)})
    await story.admin.capture(source.name, topic.name)
    await story.admin.grant(source.name, "billing")
    await topic.grant("billing")
    await billing.create_table("billing.copy")
    copy = billing.table("billing.copy")

    async def churn():
        for n in range(40):
            await (source.put(f"k{n % 7}", -n) if n % 3 else source.delete(f"k{n % 11}"))

    async def equal():
        return (await copy.snapshot())[0] == (await source.snapshot())[0]

    churning = asyncio.create_task(churn())
    async with billing.keep_copy(source.name, topic=topic.name, into=copy.name) as keeper:
        await churning
        await eventually(equal)
        await copy.put_many({"stray": 1, "k100": "wrong"})
        assert await keeper.reconcile() == 2
    async with billing.keep_copy(source.name, topic=topic.name, into=copy.name, reconcile_every=1):
        await copy.delete("k200")
        await eventually(lambda: copy.get("k200"))
