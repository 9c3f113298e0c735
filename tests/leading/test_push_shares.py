from kvstore.leading.pushes import MOST_OUT_PER_GROUP, MOST_OUT_PER_NAMESPACE
from tests.messages.helpers import open_topic
from tests.messages.test_pushes import BASE, sender, take
from tests.simulator.story import told


@told
async def test_a_namespace_with_many_slow_endpoints_leaves_room_for_another(story):
    (topic,) = await open_topic(story)
    await story.admin.create_namespace("other")
    for namespace in "app", "other":
        await story.admin.allow_push(namespace, [BASE])
    for number in range(MOST_OUT_PER_NAMESPACE // MOST_OUT_PER_GROUP + 2):
        await topic.push(f"slow{number}", BASE)
    await topic.grant("other")
    await story.admin.topic(topic.name).push("other.quick", BASE)
    await topic.publish_many(range(100))
    pushes, slow, quick = await sender(story), 0, 0
    while quick < 100:
        for delivery in await take(pushes):
            if delivery.group == "other.quick":
                quick += 1
                pushes.settle(delivery, None)
            else:
                slow += 1
    assert slow == MOST_OUT_PER_NAMESPACE
