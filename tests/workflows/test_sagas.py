import asyncio

import pytest

from kvstore.state import keys
from kvstore.state.workflows import progress
from kvstore_client import AlreadyExists, Conflict, Denied, Invalid, NotFound
from kvstore_client.messaging import AsyncTopic
from kvstore_client.workflows import NoBarrier, Step, StepFailed
from tests.simulator.story import told

LEDGER = "shop.ledger"


@pytest.fixture
def story(story):
    story.orders = story.client(story.token)
    story.shop = story.client(story.do(story.admin.create_namespace("shop")))
    story.do(story.shop.create_table(LEDGER))
    story.calls = []
    return story


def step(story, name, *, before=None, **options):
    """Each phase adds one to a counter of its own, after `before(command)` if that is given."""
    worker = story.shop.step(f"shop.{name}", callers=["app"], retry=[0.1], **options)

    async def work(command, tx):
        story.calls.append(f"{command.phase} {name}")
        await tx.table(LEDGER).incr(f"{command.phase} {name}")
        if before is not None:
            await before(command)
        return [name, command.input, command.argument, sorted(command.results)]

    worker.action(worker.confirm(worker.compensate(work)))
    return worker


async def ledger(story):
    return {entry.key: entry.value async for entry in story.shop.table(LEDGER).scan()}


async def refuse(command):
    raise StepFailed("out of stock")


@told
async def test_steps_run_in_stages_and_pass_their_results_on(story):
    async def meet(command):
        while len(story.calls) < 3:  # each of the two waits for the other to start
            await asyncio.sleep(0.01)

    async with step(story, "a"), step(story, "b", before=meet), step(story, "c", before=meet):
        plan = ["shop.a", ["shop.b", "shop.c"], Step("shop.a", 7, name="again")]
        info = await (await story.orders.saga("app.o/1", plan, "tea")).wait()
    assert (info.status, info.error) == ("completed", None)
    assert info.results["shop.b"] == ["b", "tea", None, ["shop.a"]]
    assert info.results["again"] == ["a", "tea", 7, ["shop.a", "shop.b", "shop.c"]]
    assert await ledger(story) == {"action a": 2, "action b": 1, "action c": 1}


@told
async def test_a_refusal_compensates_backwards_and_leaves_no_write_of_its_own(story):
    async with (
        step(story, "a"),
        step(story, "b"),
        step(story, "c", before=refuse),
        step(story, "d"),
    ):
        saga = await story.orders.saga("app.1", ["shop.a", "shop.b", "shop.c", "shop.d"])
        info = await saga.wait()
    assert (info.status, info.error) == ("compensated", "shop.c: out of stock")
    assert story.calls == ["action a", "action b", "action c", "compensate b", "compensate a"]
    assert "action c" not in await ledger(story)


@told
async def test_a_bound_that_fails_at_commit_is_a_refusal(story):
    worker = story.shop.step("shop.take", callers="app")
    worker.action(lambda command, tx: tx.table(LEDGER).incr("tea", -1, min=0))
    async with worker:
        info = await (await story.orders.saga("app.1", ["shop.take"])).wait(5)
    assert info.status == "compensated" and "below its min" in info.error


@pytest.mark.parametrize(("trouble", "ending"), [(None, "confirm"), (refuse, "compensate")])
@told
async def test_tcc_confirms_every_try_or_cancels_those_that_happened(story, trouble, ending):
    async with step(story, "a"), step(story, "b", before=trouble):
        await (await story.orders.tcc("app.1", [["shop.a", "shop.b"]])).wait()
    names = "a" if trouble else "ab"
    assert await ledger(story) == {
        f"{phase} {each}": 1 for phase in ("action", ending) for each in names
    }


@told
async def test_starting_is_idempotent_and_another_plan_under_the_same_name_is_refused(story):
    async with step(story, "a"):
        starts = [story.client(story.token).saga("app.1", ["shop.a"], 1) for _ in range(3)]
        await (await asyncio.gather(*starts))[0].wait()
        await story.orders.saga("app.1", ["shop.a"], 1)
        with pytest.raises(AlreadyExists):
            await story.orders.saga("app.1", ["shop.a"], 2)
        await asyncio.sleep(1)
    assert story.calls == ["action a"]


@told
async def test_a_late_action_cannot_commit_and_its_compensation_is_empty(story):
    async with step(story, "slow", before=lambda _: asyncio.sleep(3), concurrency=2):
        info = await (await story.orders.tcc("app.1", [Step("shop.slow", timeout=1)])).wait()
        assert (info.status, info.steps[0].action) == ("compensated", "unknown")
    assert (story.calls, await ledger(story)) == (["action slow"], {})


@pytest.mark.parametrize("how", ["times out", "keeps raising", "refuses on a retry"])
@told
async def test_an_outside_effect_that_may_have_happened_is_compensated(story, how):
    worker = story.shop.step(
        "shop.charge",
        callers="app",
        barrier=NoBarrier(),
        concurrency=2,
        retry=[0.1],
        max_attempts=3,
    )
    refunds = []
    worker.compensate(lambda command: refunds.append(command.action_succeeded))

    @worker.action
    async def charge(command):
        if how == "times out":
            await asyncio.sleep(3)
        raise StepFailed if how == "refuses on a retry" and command.attempt > 1 else OSError

    async with worker:
        info = await (await story.orders.saga("app.1", [Step("shop.charge", timeout=2)])).wait()
    assert (info.status, refunds) == ("compensated", [False])


@told
async def test_a_service_that_is_down_does_not_hold_up_the_compensation_of_others(story):
    async with step(story, "down"):
        pass
    async with step(story, "a"):
        saga = await story.orders.saga("app.1", ["shop.a", Step("shop.down", timeout=1)])
        assert (await saga.wait()).status == "compensated"
    async with step(story, "down"):
        await asyncio.sleep(1)
    assert story.calls == ["action a", "compensate a"]


@pytest.mark.parametrize("remedy", ["retry", "resolve"])
@told
async def test_a_compensation_that_keeps_failing_waits_for_a_person(story, remedy):
    broken = True

    async def until_fixed(command):
        if broken and command.phase == "compensate":
            raise StepFailed("the refund was declined")

    b = step(story, "b", before=until_fixed, max_attempts=3)
    async with step(story, "a"), b, step(story, "c", before=refuse):
        saga = await story.orders.saga("app.1", ["shop.a", "shop.b", "shop.c"])
        info = await saga.wait()
        assert (info.status, info.decision) == ("needs_attention", "abort")
        assert "the refund was declined" in info.events[-1].what
        listed = [each.name async for each in story.orders.list_workflows(only="needs_attention")]
        assert listed == ["app.1"]

        broken = False
        await getattr(saga, remedy)(note="ticket 7")
        assert (await saga.wait()).status == "compensated"
        with pytest.raises(Conflict, match="it is compensated"):
            await saga.retry()
    assert (await ledger(story)).get("compensate b", 0) == (remedy == "retry")
    assert (await ledger(story))["compensate a"] == 1
    assert [each async for each in story.orders.list_workflows(only="unfinished")] == []


@told
async def test_an_ending_that_was_merely_late_clears_its_own_alert(story):
    async with step(story, "c", before=lambda _: asyncio.sleep(1)):
        async with step(story, "a"):
            saga = await story.orders.tcc("app.1", [Step("shop.a", timeout=1), "shop.c"])
            await asyncio.sleep(0.5)
        assert (await saga.wait()).status == "needs_attention"
    async with step(story, "a"):
        await asyncio.sleep(0.5)
    assert (await saga.info()).status == "completed"


@told
async def test_only_an_exposed_step_can_be_sent_and_only_by_the_coordinator(story):
    stranger = story.client(await story.admin.create_namespace("stranger"))
    async with step(story, "a"):
        for name in ("shop.a", "shop.missing"):
            with pytest.raises(NotFound, match=f"^no step '{name}' is exposed"):
                await stranger.saga("stranger.1", [name])
        with pytest.raises(Invalid, match="sent by the coordinator"):
            await AsyncTopic(story.orders._calls, "shop.a:steps", None).publish("forged")
        await story.orders.saga("app.1", ["shop.a"])
        for call in (story.shop.workflow("app.1").info(), stranger.saga("app.2", ["shop.a"])):
            with pytest.raises(Denied):
                await call
        assert [each async for each in stranger.list_workflows()] == []


def test_a_saga_outlives_every_node_and_its_starter(story):
    workers = [
        story.do(step(story, name, before=lambda _: asyncio.sleep(0.3), visibility=1))
        for name in "abc"
    ]
    story.do(story.orders.saga("app.1", ["shop.a", "shop.b", "shop.c"]))
    story.do(story.orders.close())
    for _ in workers:
        story.wait(0.4)
        story.cut_power(*story.nodes)
        story.restart(*story.nodes)
    assert story.do(story.admin.workflow("app.1").wait()).status == "completed"
    assert story.do(ledger(story)) == {"action a": 1, "action b": 1, "action c": 1}
    story.until_equal()


@told
async def test_a_finished_workflow_is_collected(story, monkeypatch):
    monkeypatch.setattr(progress, "KEPT_MS", 1000)
    async with step(story, "a"):
        await (await story.orders.saga("app.1", ["shop.a"])).wait()
    await asyncio.sleep(1.2)
    store = story.node(await story.cluster.leader()).strong.state.store
    assert list(store.scan(*keys.of_kind(keys.WORKFLOW))) == []


def test_dropping_a_namespace_in_mid_flight_keeps_the_replicas_equal(story):
    story.do(step(story, "a", before=lambda _: asyncio.sleep(1)))
    story.do(story.orders.saga("app.1", [Step("shop.a", timeout=2)]))
    with pytest.raises(Conflict, match="unfinished workflows"):
        story.do(story.admin.drop_namespace("app"))
    story.do(story.admin.drop_namespace("app", force=True))
    story.wait(4)
    story.until_equal()
