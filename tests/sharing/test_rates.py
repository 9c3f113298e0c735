import asyncio
from collections import Counter

import pytest
from msgspec import Raw

from kvstore.protocol import Request, encode
from kvstore.state import reading
from kvstore_client import Throttled, wire
from tests.messages.helpers import open_topic, service
from tests.simulator.story import told

RATE = 20


async def flood(call, seconds, callers=1):
    tally = Counter()

    async def insist():
        while True:
            try:
                await call()
                tally["served"] += 1
            except Throttled:
                tally["refused"] += 1

    tasks = [asyncio.ensure_future(insist()) for _ in range(callers)]
    await asyncio.sleep(seconds)
    for task in tasks:
        assert task.cancel()
    return tally


@pytest.mark.parametrize("mode", ["strong", "eventual", "quorum"])
@told
async def test_a_flood_gets_its_rate_and_is_slowed_while_others_are_served(story, mode):
    await story.admin.create_table("app.t", mode=mode)
    other = await service(story, "other")
    await other.create_table("other.t")
    await story.admin.set_quota("app", max_rate=RATE)
    table = story.client(story.token, node="n2").table("app.t")
    flooding = asyncio.ensure_future(flood(lambda: table.put("k", 1), 4, callers=5))
    for number in range(3 * RATE):
        await other.table("other.t").put("k", number)
    tally = await flooding
    assert 3 * RATE <= tally["served"] <= 5 * RATE + 5
    assert 0 < tally["refused"] <= 6 * RATE
    counts = [story.node(name).status()["namespaces"] for name in story.nodes]
    assert sum(each["app"]["throttled"] for each in counts) > 0
    assert sum(each["other"]["throttled"] for each in counts) == 0


@pytest.mark.parametrize(
    "costly",
    [
        lambda table: table.put_many({f"k{number}": 1 for number in range(5 * RATE)}),
        lambda table: table.get_many([f"k{number}" for number in range(5 * RATE)]),
        lambda table: table.put("k", bytes(5 * RATE * 1024)),
        lambda table: table.get("large"),
    ],
)
@told
async def test_many_keys_and_large_values_are_served_whole_and_paid_for_later(story, costly):
    await story.strong.put("large", bytes(5 * RATE * 4096))
    await story.admin.set_quota("app", max_rate=RATE)
    table = story.client(story.token).table("app.strong")
    await costly(table)
    with pytest.raises(Throttled, match="20 operations a second"):
        await table.put("refused", 1)
    await asyncio.sleep(5)
    assert await table.get("refused") is None


@told
async def test_a_throttled_service_keeps_its_locks_watches_and_finished_work(story):
    topic, _ = await open_topic(story, "g")
    await topic.publish("work")
    own = story.client(story.token)
    table, tx = own.table("app.strong"), await own.transaction()
    [message] = await own.topic("app.events").group("g").receive(1)
    lease, watch = await own.lease(1.5), await table.watch()
    await story.admin.set_quota("app", max_rate=1)
    await table.get_many([f"k{number}" for number in range(50)])
    await tx.table("app.strong").put("k", 1)
    await tx.commit()
    await message.ack()
    assert [event.key for event in await watch.poll(2)] == ["k"]
    assert (await flood(lambda: table.get("k"), 4))["served"] == 0
    assert lease.alive and (await own.list_quotas())[0].throttled


class Socket:
    def __init__(self):
        self.answers, self.paused = 0, False

    def write(self, _):
        self.answers += 1

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False

    def get_write_buffer_size(self):
        return 0


def test_a_client_that_does_not_wait_for_answers_is_no_longer_read(story):
    story.do(story.admin.set_quota("app", max_rate=RATE))
    socket, frame = Socket(), wire.frame(encode(Request(1, story.token, "list_tables")))
    story.node(story.roles()[0]).connect(socket).received(frame * 3000)
    story.wait(2)
    assert socket.paused and 256 < socket.answers < 1200


def test_saved_credit_is_spent_gradually_and_none_of_it_is_refused(story):
    story.do(story.admin.set_quota("app", max_rate=500))
    node = story.node(story.roles()[0])
    socket, frame = Socket(), wire.frame(encode(Request(1, story.token, "whoami")))
    node.connect(socket).received(frame * 200)
    story.wait(0.01)
    assert 10 < socket.answers < 40
    story.wait(0.1)
    assert (socket.answers, node.status()["namespaces"]["app"]["throttled"]) == (200, 0)


def test_large_requests_that_come_together_pay_before_the_next_gets_in(story):
    story.do(story.admin.set_quota("app", max_rate=500))
    node = story.node(story.roles()[0])
    large = Raw(encode([[b"k" * 1000] * 200]))
    table_id = node.catalog.tables["app.strong"].id
    request = Request(1, story.token, "get_many", "app.strong", table_id, large)
    node.connect(Socket()).received(wire.frame(encode(request)) * 10)
    story.wait(0.01)
    assert node.status()["namespaces"]["app"]["throttled"] == 7


def test_calls_that_were_gathered_from_http_are_spaced_as_if_each_came_alone(story):
    story.do(story.admin.set_quota("app", max_rate=500))
    node, answered = story.node(story.roles()[0]), []
    table_id = node.catalog.tables["app.strong"].id
    request = Request(1, story.token, "get", "app.strong", table_id, Raw(encode([b"k"] * 40)))
    for in_process in (False, True):
        connection = node.connect(socket := Socket(), in_process)
        for _ in range(3):
            connection.received(wire.frame(encode(request)))
        story.wait(0.03)
        answered.append(socket.answers)
    assert answered == [3, 1]


@pytest.mark.parametrize("name", ["app.strong", "app.eventual"])
@told
async def test_under_a_rate_a_scan_comes_in_short_pages_and_misses_nothing(
    story, monkeypatch, name
):
    table, lengths, page = story.client(story.token).table(name), [], reading.page
    await table.put_many({f"k{number:03}": number for number in range(450)})
    await story.admin.set_quota("app", max_rate=1000)

    def noting(*arguments):
        rows, cursor = page(*arguments)
        lengths.append(len(rows))
        return rows, cursor

    monkeypatch.setattr(reading, "page", noting)
    assert [entry.value async for entry in table.scan()] == list(range(450))
    assert lengths == [200, 200, 50]
