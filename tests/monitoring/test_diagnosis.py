"""Each fault in a simulated cluster is named, by the nodes' real statuses."""

import pytest

from kvstore.diagnosis import diagnose, why_not_ready
from kvstore.ports import Space
from kvstore_client.workflows import StepFailed


def found(story, asked=None):
    """Through one node, as the HTTP API does it."""
    status = story.do(story.client(node=asked or story.roles()[0]).cluster_status())
    return {(problem["code"], problem["node"]) for problem in status["problems"]}


def statuses(story):
    return {name: each.node and each.node.status() for name, each in story.machines.items()}


def found_directly(story):
    """As the command line does it."""
    return {(problem.code, problem.node) for problem in diagnose(statuses(story))}


def described(statuses):
    return {problem.code: f"{problem.summary} {problem.advice}" for problem in diagnose(statuses)}


def test_founders_are_never_said_to_have_lost_data(make_story):
    story, seen = make_story(), set()
    story.until(lambda: len(story.cluster.running()) == 3)
    while problems := found_directly(story):
        seen |= problems
        assert story.loop.now < 30
        story.wait(0.005)
    assert seen == {("no_leader", None), ("founding", None)}


def test_a_first_election_is_said_to_take_every_founder(make_story):
    story = make_story()
    story.until(lambda: len(story.cluster.running()) == 3)
    story.kill("n3")
    story.wait(2)
    problems = described(statuses(story))
    assert problems.keys() == {"no_quorum", "node_down", "founding"}
    assert "it takes 3 of 3" in problems["no_quorum"]


def test_a_sound_cluster_has_no_problem_even_after_idling_or_a_restart(story):
    story.wait(20)
    story.do(story.strong.put("k", 1))
    assert found(story) == set()
    story.kill("n1")
    story.wait(10)
    story.restart("n1")
    story.wait(0.5)
    assert found_directly(story) == set()
    assert [why_not_ready(node.status()) for node in story.cluster.running()] == [None] * 3


def test_a_node_that_is_down_and_the_writes_that_wait_for_it(story):
    leader, _, absent = story.roles()
    story.kill(absent)
    assert found(story) == {("node_down", absent)}
    story.do(story.table("eventual", leader).put("k", 1))
    story.wait(6)
    assert found(story) > {("node_down", absent), ("unshipped", leader)}
    assert f"replace {absent} NEW --dead" in described(statuses(story))["node_down"]


def test_the_last_node_says_that_there_is_no_quorum(story):
    story.kill("n1", "n2")
    story.wait(3)
    assert found(story, "n3") == {("no_quorum", None), ("node_down", "n1"), ("node_down", "n2")}
    assert why_not_ready(story.node("n3").status()) == "this node knows no leader"
    story.kill("n3")
    assert found_directly(story) == {("no_answer", None)}


def test_a_node_that_abstains_is_not_counted_towards_a_quorum(story):
    story.kill("n1")
    story.empty("n2")
    story.restart("n2")
    story.wait(3)
    assert found(story, "n3") == {("no_quorum", None), ("node_down", "n1"), ("refilling", "n2")}


def test_a_node_is_not_ready_until_it_is_refilled_in_every_mode(story):
    *_, emptied = story.roles()
    story.empty(emptied)
    story.restart(emptied)
    reasons = set()
    while reason := why_not_ready(story.node(emptied).status()):
        reasons.add(reason.partition(" (")[0])
        story.wait(0.002)
    assert "this node is being refilled" in reasons
    assert found_directly(story) == set()


def test_a_broken_link_and_the_lag_behind_it(story):
    leader, _, deaf = story.roles()
    story.cut((leader, deaf))
    story.do(story.table("strong", leader).put("k", 1))
    story.wait(7)
    assert found_directly(story) == {("link_down", leader), ("link_down", deaf), ("lagging", deaf)}


def test_only_the_wrong_clock_is_blamed_and_a_slow_link_is_not(story):
    story.do(story.cluster.shift_clock("n2", -30))
    story.wait(2)
    assert found_directly(story) == {("clock_skew", "n2")}
    story.do(story.cluster.shift_clock("n2", 0))
    story.do(story.cluster.delay(4000))
    story.wait(6)
    assert "clock_skew" not in {code for code, _ in found_directly(story)}


def test_a_sync_that_does_not_return(story, monkeypatch):
    seen = []

    def stall(name):
        story.loop.now += 2
        seen.append(found_directly(story))

    monkeypatch.setattr(story.machines["n1"].disk.volumes["eventual"], "sync", stall)
    story.node("n1").monitor.volumes["eventual"].sync("any")
    assert ("slow_disk", "n1") in seen[0] & found_directly(story)


def test_a_leader_that_keeps_changing(story):
    for _ in range(12):
        leader, *_ = story.roles()
        story.isolate(leader)
        story.wait(3)
        story.heal()
        story.wait(0.5)
    assert ("unstable_leader", None) in found(story)


def test_a_member_change_that_waits_for_a_newcomer_that_is_not_running(story):
    newcomer = story.do(story.cluster.launch("n1", stand_in=True))
    story.machines[newcomer.id].pause()
    story.do(story.admin.change_members(add=newcomer))
    story.wait(1)
    assert ("change_stuck", None) in found(story)
    story.machines[newcomer.id].resume()
    story.until(lambda: not found_directly(story))


def test_a_joint_change_needs_both_majorities_and_cannot_be_cancelled(story):
    change = {"joining": "n4", "leaving": None, "stage": "joint", "awaited": []}
    stuck = {"change": change, "change_seconds": 700, "leader": None, "role": "follower"}
    members = {"members": dict.fromkeys([*story.nodes, "n4"])}
    survivors = {name: story.node(name).status() | stuck | members for name in ("n1", "n2")}
    problems = described(survivors | {"n3": None, "n4": None})
    assert "it takes 3 of 4" in problems["no_quorum"]
    assert "cancel" not in problems["change_stuck"]


def test_a_stopping_node_is_not_ready(story):
    story.node("n1").strong.raft.stopping = True
    assert why_not_ready(story.node("n1").status()) == "this node is stopping"
    assert found_directly(story) == {("stopping", "n1")}


@pytest.mark.parametrize("topics", [1, 70])
def test_backlog_dead_letters_and_a_full_topic_are_counted_on_every_node(story, topics):
    async def fill(name):
        await story.admin.create_topic(name, max_messages=3)
        topic = story.admin.topic(name)
        group = await topic.subscribe("g")
        await topic.publish_many(range(3))
        await (await group.receive(1))[0].reject("no")

    for number in range(topics):
        story.do(fill(f"app.t{number}"))
    story.wait(6)
    assert found(story) == {("topic_full", None), ("dead_letters", None)}
    for node in story.cluster.running():
        totals = node.status()["totals"]
        assert (totals["backlog"], totals["dead_letters"]) == (2 * topics, topics)


def test_a_workflow_that_cannot_compensate(story):
    first = story.admin.step("app.first", max_attempts=1)
    second = story.admin.step("app.second")

    @first.action
    async def succeed(command, tx):
        pass

    @first.compensate
    async def fail(command, tx):
        raise OSError("the bank is closed")

    @second.action
    async def refuse(command, tx):
        raise StepFailed("out of stock")

    async def run():
        async with first, second:
            await (await story.admin.saga("app.order", ["app.first", "app.second"])).wait(60)

    story.do(run())
    story.wait(6)
    assert ("workflows_need_attention", None) in found(story)


def test_a_full_quota_is_named_only_to_those_who_reach_it(story):
    stranger = story.client(story.do(story.admin.create_namespace("other")))
    story.do(story.strong.put("k", bytes(5000)))
    story.do(story.admin.set_quota("app", max_bytes=1000))
    story.until(lambda: ("quota_full", None) in found_directly(story))
    assert story.do(stranger.cluster_status())["problems"] == []


@pytest.mark.parametrize(("reserves", "code"), [(1.5, "disk_low"), (0.9, "disk_full")])
def test_a_disk_that_is_filling(story, monkeypatch, reserves, code):
    disk = story.node("n2").status()["disk"]
    space = Space(int(reserves * disk["reserve_bytes"]), disk["total_bytes"])
    monkeypatch.setattr(story.machines["n2"].disk.volumes["strong-0"], "space", lambda: space)
    story.wait(1)
    assert found(story) == {(code, "n2")}
