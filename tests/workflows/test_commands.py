"""The coordinator's commands when they pile up, are withdrawn, or outlive their step."""

import asyncio

import pytest

from kvstore.protocol import encode
from kvstore.state.workflows import progress
from kvstore_client.errors import WorkflowNotFound
from kvstore_client.limits import MAX_JOINED_WAITS
from kvstore_client.messaging.calls import Calls
from tests.simulator.story import told

NOTHING = encode(None)


@pytest.fixture
def calls(story):
    return Calls(story.admin._driver, 30.0)


async def expose(calls, *names, callers=()):
    for name in names:
        await calls.write("expose_step", (name, ""), callers)


def start(calls, name, *steps, kind="saga"):
    """Each step is a handler, its stage and its timeout in milliseconds."""
    plan = [(f"s{number}", *step, NOTHING) for number, step in enumerate(steps)]
    return calls.join("start_workflow", (name, kind, NOTHING, plan))


async def take(calls, step):
    taken = await calls.write("take", f"{step}:steps", step, 1000)
    return [(*taken[:3], message[0]) for message in taken[4]]


def reply(calls, receipt, value=NOTHING, error=None):
    return calls.join("reply", ("reply", receipt, value, error))


@told
async def test_tiny_replies_cannot_make_one_entry_write_without_bound(story, calls, monkeypatch):
    monkeypatch.setattr(progress, "MOST_MOVED_BYTES", 100_000)
    await expose(calls, "app.s")
    for number in range(20):
        await start(calls, f"app.w{number}", *[("app.s", 0, 10**6)] * 8, kind="tcc")
    receipts = await take(calls, "app.s")
    last = receipts[7::8]
    await asyncio.gather(*(reply(calls, r, encode(bytes(1000))) for r in receipts if r not in last))
    entries, send = set(), progress._send

    def spy(state, *arguments):
        entries.add(state.position.index)
        return send(state, *arguments)

    monkeypatch.setattr(progress, "_send", spy)
    await asyncio.gather(*(reply(calls, receipt) for receipt in last))
    await asyncio.sleep(2)
    assert len(entries) >= 10
    assert (await calls.read("describe_topic", "app.s:steps"))["messages"] == 20 * 8


@told
async def test_withdrawn_commands_leave_the_queue(story, calls):
    await expose(calls, "app.s")
    await asyncio.gather(*(start(calls, f"app.w{n}", ("app.s", 0, 10)) for n in range(300)))
    await start(calls, "app.live", ("app.s", 0, 10**6))
    await asyncio.sleep(2)
    (group,) = (await calls.read("describe_topic", "app.s:steps"))["groups"]
    assert group["ready"] == 1


@told
async def test_a_dropped_namespace_takes_its_commands_back(story, calls):
    await story.admin.create_namespace("gone")
    await expose(calls, "app.s", callers=["gone"])
    await start(calls, "gone.w", ("app.s", 0, 10**6))
    await story.admin.drop_namespace("gone", force=True)
    assert await take(calls, "app.s") == []
    await story.admin.drop_step("app.s")


@told
async def test_a_retry_finds_a_step_that_was_removed_and_exposed_again(story, calls):
    await expose(calls, "app.u", "app.v")
    await start(calls, "app.w", ("app.u", 0, 10**6), ("app.v", 1, 500))
    await reply(calls, *await take(calls, "app.u"))
    await story.admin.drop_step("app.u")
    workflow, began = story.admin.workflow("app.w"), story.loop.time()
    assert (await workflow.wait()).status == "needs_attention"
    assert story.loop.time() - began < 1  # it was woken, and did not wait for its poll to end
    await expose(calls, "app.u")
    await workflow.retry()
    await reply(calls, *await take(calls, "app.u"))
    assert (await workflow.wait()).status == "compensated"


@told
async def test_a_command_that_was_released_before_it_was_refused_is_compensated(story, calls):
    await expose(calls, "app.s")
    await start(calls, "app.w", ("app.s", 0, 10**6))
    await calls.write("fail", *await take(calls, "app.s"), "release")
    await reply(calls, *await take(calls, "app.s"), error="no")
    assert (await story.admin.workflow("app.w").info()).status == "compensating"


@told
async def test_waits_that_travel_together_are_each_answered_in_their_own_time(story, calls):
    await expose(calls, "app.s")
    names = [f"app.w{number}" for number in range(MAX_JOINED_WAITS + 4)]
    for name in names:
        await start(calls, name, ("app.s", 0, 10**6))
    receipts, kv = await take(calls, "app.s"), story.admin
    missing, brief, *waits = [
        asyncio.ensure_future(kv.workflow(name).wait(seconds))
        for name, seconds in [("app.none", 60), (names[0], 1.5), *((each, 60) for each in names)]
    ]
    with pytest.raises(WorkflowNotFound):
        await missing
    for position in 3, -1:
        await reply(calls, receipts[position])
        info = await asyncio.wait_for(waits.pop(position), 0.2)
        assert (info.name, info.status) == (names[position], "completed")
    assert (await asyncio.wait_for(brief, 2)).status == "running"
    assert not any(wait.done() for wait in waits)
    await asyncio.gather(*(reply(calls, each) for each in receipts[:3] + receipts[4:-1]))
    assert {info.status for info in await asyncio.gather(*waits)} == {"completed"}
