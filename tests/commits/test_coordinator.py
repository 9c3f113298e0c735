"""Decisions, their records, and recovery, with resources in memory."""

import asyncio

import pytest

from kvstore.state import keys
from kvstore.state.workflows import branches, commit_verbs, progress
from kvstore_chaos.workloads.memory_resource import Died, MemoryResource, directly
from kvstore_client import (
    Aborted,
    AlreadyExists,
    ConditionFailed,
    Conflict,
    Denied,
    Invalid,
    NotFound,
    OutcomeUnknown,
    Unavailable,
)
from tests.commits.pausing import pause
from tests.simulator.story import told


def dying_at(fatal):
    dead = []

    async def carry(_, step, effect):
        dead.extend([True] if step == fatal else [])
        if dead:
            raise Died
        effect()

    return MemoryResource("memory", carry)


async def die_after_the_decision(kv, resource, name="app"):
    with pytest.raises(Died):
        async with kv.two_phase(name) as tx:
            (await tx.enlist(resource)).append("work")
    return kv.workflow(tx.name)


@told
async def test_it_commits_everywhere_and_shows_as_a_workflow(story):
    kv, resource = story.client(story.token), MemoryResource("memory", directly)
    async with kv.two_phase("app.order-1") as tx:
        store = await tx.store()
        await store.table("app.strong").put("k", 1)
        (await tx.enlist(resource)).append("work")
    info = await kv.workflow("app.order-1").info()
    assert (info.kind, info.status, resource.committed) == ("2pc", "completed", ["work"])
    assert [(step.name, step.ending) for step in info.steps] == [
        ("kvstore", "done"),
        ("memory", "done"),
    ]
    assert (await story.strong.entry("k")).revision == store.revision
    with pytest.raises(AlreadyExists):
        await kv.two_phase("app.order-1")


@told
async def test_a_block_that_raises_rolls_back_everywhere(story):
    resource = MemoryResource("memory", directly)
    with pytest.raises(ZeroDivisionError):
        async with story.admin.two_phase("app") as tx:
            await (await tx.store()).table("app.strong").put("k", 1)
            (await tx.enlist(resource)).append(1 / 0)
    assert (await story.admin.workflow(tx.name).info()).status == "compensated"
    assert await story.strong.get("k") is None


@pytest.mark.parametrize(
    ("kind", "steps"),
    [("two_phase", ["prepare", "finish"]), ("three_phase", ["can-commit", "finish"])],
)
@told
async def test_three_phase_finds_a_refusal_before_anyone_prepares(story, kind, steps):
    seen = []

    async def carry(_, step, effect):
        seen.append(step)
        effect()

    with pytest.raises(ConditionFailed):
        async with getattr(story.admin, kind)("app") as tx:
            await tx.enlist(MemoryResource("memory", carry))
            await (await tx.store()).table("app.strong").incr("k", -1, min=0)
    assert seen == steps
    info = await story.admin.workflow(tx.name).info()
    assert any("below its min" in event.what for event in info.events)


@pytest.mark.parametrize(("kind", "answer"), [("two_phase", "undecided"), ("three_phase", "abort")])
@told
async def test_only_in_three_phase_does_a_participants_timeout_abort(story, kind, answer):
    paused = await pause(story.admin, kind=kind)
    stranger = story.client(await story.admin.create_namespace("other"))
    assert await stranger.decision(paused.xid) == "undecided"
    assert await stranger.decision(paused.xid, timed_out=True) == answer
    if answer == "abort":
        with pytest.raises(Aborted):
            await paused.end(True)
    else:
        await paused.end(True)
    assert paused.resource.committed == ([] if answer == "abort" else ["work"])


@told
async def test_a_prepare_that_lands_after_the_abort_is_not_stranded(story):
    delayed = []

    async def carry(_, step, effect):
        if step == "prepare":
            delayed.append(effect)
            raise TimeoutError
        effect()

    resource = MemoryResource("memory", carry)
    with pytest.raises(Aborted, match="memory did not vote"):
        async with story.admin.two_phase("app") as tx:
            await tx.enlist(resource)
    assert (await story.admin.workflow(tx.name).info()).finished
    delayed[0]()
    (xid,) = resource.prepared
    assert (await story.admin.recover("app", resource)).rolled_back == [xid]
    assert not resource.prepared


@told
async def test_a_commit_is_kept_while_a_branch_is_in_doubt_and_never_guessed(story, monkeypatch):
    monkeypatch.setattr(progress, "KEPT_MS", 1000)
    monkeypatch.setattr(branches, "ATTENTION_AFTER_MS", 1000)
    kv, resource = story.admin, dying_at("finish")
    workflow = await die_after_the_decision(kv, resource)
    (xid,) = resource.prepared
    await asyncio.sleep(5)
    assert (await workflow.info()).status == "needs_attention"
    with pytest.raises(Conflict, match="in doubt"):
        await kv.drop_namespace("app", force=True)
    await workflow.retry()
    assert (await workflow.info()).status == "confirming"
    assert (await kv.recover("app", resource)).committed == [xid]
    await asyncio.sleep(5)
    with pytest.raises(NotFound):
        await workflow.info()
    state = story.node(await story.cluster.leader()).strong.state
    assert len(list(state.store.scan(*keys.of_kind(keys.GLOBAL)))) == 1  # the realm
    resource.prepared[xid] = ["as from a backup"]
    assert (await kv.recover("app", resource)).unknown == [xid]
    assert list(resource.prepared) == [xid]


@told
async def test_a_person_may_resolve_a_branch_whose_resource_is_gone(story):
    workflow = await die_after_the_decision(story.admin, dying_at("finish"))
    assert (await workflow.wait(120)).status == "needs_attention"
    await workflow.resolve("memory")
    assert (await workflow.info()).status == "completed"


def test_recovery_leaves_other_clusters_and_namespaces_alone(make_story, monkeypatch):
    monkeypatch.setattr(commit_verbs, "_PAGE", 2)
    resource = dying_at("finish")
    ours, theirs = (make_story(seed=seed).with_tables() for seed in (1, 2))
    token = ours.do(ours.admin.create_namespace("other"))
    for story, name in [(theirs, "app"), (ours, "other"), *[(ours, "app")] * 5]:
        story.do(
            die_after_the_decision(story.admin, resource.through(dying_at("finish").hook), name)
        )
    foreign, own = list(resource.prepared)[:2], list(resource.prepared)[2:]
    for xid in own[1:]:  # committed, but never reported
        resource.end(xid, True)
    done = ours.do(ours.admin.recover("app", resource))
    assert done.clean and sorted(done.committed) == sorted(own)
    assert list(resource.prepared) == foreign
    with pytest.raises(Denied):
        ours.do(ours.client(token).recover("app", resource))


@told
async def test_an_application_that_cannot_learn_the_decision_leaves_its_branches(story):
    kv = story.admin
    paused = await pause(kv, timeout=2)
    story.cluster.network.block([(a, b) for a in story.nodes for b in story.nodes])
    with pytest.raises(OutcomeUnknown):
        await paused.end(True)
    assert paused.resource.prepared
    began = story.loop.now
    with pytest.raises(Unavailable):
        await kv.two_phase("app", timeout=1)
    assert story.loop.now - began < 2
    story.heal()
    async with kv.recovery("app", paused.resource, every=1):
        info = await story.admin.workflow(paused.name).wait(100)
    assert info.finished and not paused.resource.prepared
    assert bool(paused.resource.committed) == (info.decision == "commit")


@told
async def test_misuse_is_refused(story):
    kv, resource = story.admin, MemoryResource("memory", directly)
    for name, lifetime in (("no good", 1), (None, 1), ("app.", 1), ("app", 0), ("app", 601)):
        with pytest.raises(Invalid):
            kv.two_phase(name, lifetime=lifetime)
    with pytest.raises(Invalid, match="`with` block"):
        await kv.two_phase("app").enlist(resource)
    async with kv.two_phase("app") as tx:
        await tx.enlist(resource)
        for again in (resource, MemoryResource("kvstore", directly)):
            with pytest.raises(Invalid):
                await tx.enlist(again)
    for xid in ("nonsense", "kv-1-2-3-4", "kv-ffffffffffffffffff-a-b-1"):
        assert await kv.decision(xid) == await kv.decision(xid, timed_out=True) == "unknown"
