import asyncio
from dataclasses import replace

import pytest

from kvstore.state.members import Addresses
from kvstore_client import Conflict, Denied, Invalid, NewNode, NotFound, OutcomeUnknown, Unavailable
from tests.simulator.story import CRAMPED, ROOMY

MODES = ("strong", "eventual", "quorum")


def with_every_mode(story):
    story.with_tables().do(story.admin.create_table("app.quorum", mode="quorum"))
    story.wait(0.3)
    return story


@pytest.fixture
def make(make_story):
    return lambda size=3, **options: with_every_mode(make_story(size=size, **options))


@pytest.fixture
def story(make):
    return make()


def launch(story):
    return story.do(story.cluster.launch("n1", stand_in=True))


def members(story):
    return story.do(story.admin.list_members())


def change(story, **what):
    story.do(story.admin.change_members(**what))
    for _ in range(200):
        if members(story)["change"] is None:
            return list(members(story)["members"])
        story.wait(0.1)
    raise AssertionError("the change did not finish")


def awaited(story, leader):
    change = story.node(leader).status()["change"]
    return change and change["awaited"]


def silence(story, channel, *nodes):
    """Drops one mode's messages to and from the nodes."""
    marker, network = (
        b"\x92" + bytes([0xA0 + len(channel)]) + channel.encode(),
        story.cluster.network,
    )

    def send(sender, receiver, data):
        if not (data.startswith(marker) and {sender, receiver} & {*nodes}):
            network.send(sender, receiver, data)

    story.cluster.send = send


@pytest.mark.parametrize("size", [1, 3])
def test_every_node_can_be_replaced_under_load_with_no_request_failing(make, size):
    story = make(size, tuning=CRAMPED)
    client, written, working = story.client(), dict.fromkeys(MODES, 0), True

    async def write(mode):
        while working:
            await client.table(f"app.{mode}").put(f"k{written[mode]}", 1)
            written[mode] += 1
            await asyncio.sleep(0.05)

    writers = [story.begin(write(mode)) for mode in MODES]
    new = []
    for old in story.nodes:
        new.append(story.do(story.cluster.launch(old, stand_in=True)))
        change(story, add=new[-1], remove=old)
        story.until(lambda old=old: story.node(old) is None)  # it stops by itself
    working = False
    story.do(asyncio.gather(*writers))
    assert members(story)["retired"] == story.nodes
    story.wait(1)

    async def count(mode, node):
        return len([entry async for entry in story.table(mode, node).scan()])

    for each in new:
        assert {mode: story.do(count(mode, each.id)) for mode in MODES} == written


def test_a_leaver_first_hands_over_the_writes_that_only_it_has(story):
    leader, leaver, _ = story.roles()
    silence(story, "eventual", leaver)
    story.do(story.table("eventual", leaver).put("k", 1))
    story.do(story.admin.change_members(remove=leaver))
    story.wait(3)
    assert awaited(story, leader) == [leaver]
    story.cut_power(leaver)
    story.isolate(leaver)
    story.restart(leaver)
    with pytest.raises(Unavailable, match="leaving"):
        story.do(story.table("eventual", leaver, timeout=1).put("late", 1))
    story.heal()
    silence(story, "eventual")
    story.until(lambda: story.node(leaver) is None)
    assert story.do(story.table("eventual", leader).get("k")) == 1


def test_quorum_rows_are_copied_before_their_holders_become_a_minority(story):
    leader, leaver, absent = story.roles()
    silence(story, "quorum", absent)
    story.do(story.table("quorum", leaver).put("k", 1))
    story.do(story.admin.change_members(remove=leaver))
    story.wait(3)
    assert awaited(story, leader) == [absent]
    silence(story, "quorum")
    story.until(lambda: story.node(leaver) is None)
    assert story.do(story.table("quorum", absent).get("k", read="local")) == 1


def test_a_newcomer_neither_counts_nor_serves_before_it_has_the_data(story):
    leader, *followers = story.roles()
    story.do(story.table("eventual", leader).put("k", 1))
    new = launch(story)
    silence(story, "eventual", new.id)
    story.do(story.admin.change_members(add=new))
    story.wait(2)
    with pytest.raises(Unavailable, match="copying"):
        story.do(story.table("eventual", new.id, timeout=1).get("k", read="local"))
    story.isolate(*followers)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        story.do(story.table("strong", leader, timeout=3).put("k", 1))


def test_one_change_runs_at_a_time_and_can_be_cancelled(story):
    absent = NewNode("n9", "n1", "nowhere")
    story.cluster.send = lambda *message: message[1] == "n9" or story.cluster.network.send(*message)
    story.do(story.admin.change_members(add=absent))
    with pytest.raises(Conflict, match="in progress"):
        story.do(story.admin.change_members(remove="n2"))
    for mode in MODES:
        story.do(story.admin.table(f"app.{mode}").put("k", 1))
    story.do(story.admin.cancel_member_change())
    assert list(members(story)["members"]) == story.nodes
    with pytest.raises(Invalid, match="never used twice"):
        story.do(story.admin.change_members(add=absent))


def test_a_leader_takes_no_step_before_it_has_committed_an_entry_of_its_own(story):
    old, *others = story.roles()
    silence(story, "quorum", *story.nodes)  # which holds the change in its first stage
    story.do(story.admin.change_members(remove=old))
    story.wait(0.3)
    story.kill(old)
    heir = story.do(story.cluster.next_leader())
    (other,) = set(others) - {heir}
    story.cluster.set_disk(other, "slow")
    strong = story.node(heir).strong
    strong.reconfiguration._awaited = list
    while strong.log.commit < strong.raft.leadership.first_index:
        assert not strong.raft.members.change.joint
        strong.reconfiguration.tick()
        story.wait(0.001)
    story.until(lambda: strong.raft.members.change is None or strong.raft.members.change.joint)


def test_an_isolated_leader_cannot_remove_its_way_to_a_majority(make):
    story = make(2)
    leader, other = story.roles()
    story.isolate(leader)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        story.do(story.client(node=leader, timeout=4).change_members(remove=other, dead=True))
    with pytest.raises((Unavailable, OutcomeUnknown)):
        story.do(story.table("strong", leader, timeout=2).put("k", 1))
    assert len(story.node(leader).catalog.members.members) == 2


def test_a_change_that_would_lose_the_quorum_or_data_is_refused(story):
    leader, other, dead = story.roles()
    story.kill(dead)
    story.wait(1.5)
    with pytest.raises(Conflict, match=f"with {dead} not answering.* no majority"):
        story.do(story.admin.change_members(remove=other))
    with pytest.raises(Conflict, match="cannot hand over"):
        story.do(story.admin.change_members(remove=dead))
    new = launch(story)
    assert change(story, add=new, remove=dead, dead=True) == [*sorted([leader, other]), new.id]
    story.restart(dead)
    story.until(lambda: story.node(dead) is None)  # it is told, and stops


def test_what_makes_no_sense_is_named(make):
    story = make(1)
    with pytest.raises(Invalid, match="1 to 9"):
        story.do(story.admin.change_members(remove="n1"))
    with pytest.raises(NotFound, match="the members are n1"):
        story.do(story.admin.change_members(remove="n7"))
    with pytest.raises(Conflict, match="found a second cluster"):
        story.do(story.admin.change_members(add=NewNode("n2", "n2", "n2")))
    with pytest.raises(Denied):
        story.do(story.client(story.token).change_members(remove="n1"))


def test_a_table_with_its_own_quorum_sizes_keeps_them_safe(story):
    story.do(story.admin.create_table("app.sized", mode="quorum", r=1, w=3))
    with pytest.raises(Conflict, match="too many for 2 nodes"):
        story.do(story.admin.change_members(remove="n3"))
    new = launch(story)
    with pytest.raises(Conflict, match="too few for 4 nodes"):
        story.do(story.admin.change_members(add=new))
    story.do(story.table("sized", "n1").put("k", 1))
    change(story, add=new, remove="n3")
    assert story.do(story.table("sized", new.id).get("k")) == 1


@pytest.mark.parametrize("checkpointed", [True, False])
def test_a_restart_takes_the_members_from_the_state_and_the_log_not_the_file(make, checkpointed):
    story = make(**({"tuning": CRAMPED} if checkpointed else {}))
    new = launch(story)
    change(story, add=new)
    for number in range(30 * checkpointed):
        story.do(story.strong.put("k", [number] * 50))
    story.wait(0.3)
    for machine in story.machines.values():
        machine.stop(power_lost=False)
    for node in ("n2", "n3"):  # a majority of the three in their files
        story.machines[node].start()
    with pytest.raises(Unavailable):
        story.do(story.table("strong", "n2", timeout=5).get("k"))
    story.machines[new.id].start()
    story.do(story.table("strong", "n2").put("k", 1))


def test_an_emptied_node_rejoins_though_its_file_names_only_former_members(story):
    for old in ("n2", "n3"):
        change(story, add=story.do(story.cluster.launch(old, stand_in=True)), remove=old)
    story.do(story.strong.put("k", 1))
    story.empty("n1")
    story.restart("n1")
    story.until(lambda: story.node("n1").status()["modes"]["strong"]["log"] == "sound")
    assert story.do(story.table("strong", "n1").get("k", read="local")) == 1


def test_a_rolling_restart_fails_no_request_and_waits_for_no_election(story):
    client, working, slowest = story.client(), True, 0.0

    async def transfer():
        async with client.transaction() as tx:
            await tx.table("app.strong").put("t", 1)
            await asyncio.sleep(0.02)

    async def work(step):
        nonlocal slowest
        while working:
            began = story.loop.now
            await step()
            slowest = max(slowest, story.loop.now - began)
            await asyncio.sleep(0.003)

    steps = [lambda mode=mode: client.table(f"app.{mode}").put("k", 1) for mode in MODES]
    workers = [story.begin(work(step)) for step in [*steps, transfer]]
    for node in [*story.roles(), *story.roles()]:
        story.do(story.cluster.terminate(node))
        story.restart(node)
        story.wait(0.5)
    working = False
    story.do(asyncio.gather(*workers))
    assert slowest < 0.3


def test_a_leader_goes_on_when_its_successor_does_not_take_over(story):
    leader, *_ = story.roles()
    leadership = story.node(leader).strong.raft.leadership
    leadership.invite_successor = lambda: None
    assert leadership.hand_over()
    story.do(story.strong.put("k", 1))
    assert story.node(leader).strong.raft.leadership is leadership


def test_an_emptied_founder_does_not_relive_its_time_alone(make):
    story = make(1, tuning=replace(ROOMY, message_bytes=2000))
    for number in range(4):
        story.do(story.strong.put(f"k{number}", bytes(2000)))
    founder, second = story.machines["n1"], launch(story)
    story.machines[second.id].stop(power_lost=False)
    story.do(story.admin.change_members(add=second))
    story.wait(0.5)
    founder.stop(power_lost=False)  # so that it reads its whole log back
    founder.start()
    story.machines[second.id].start()
    story.until(lambda: story.node("n1").catalog.members.epoch == 4)
    change(story, add=launch(story))
    founder.stop(power_lost=False)
    founder.disk.volumes.clear()
    story.cluster.invariants.forget_votes("n1")
    story.wait(2)

    def send(sender, receiver, data):
        if b"k3" not in data:  # a replay would get no further
            story.cluster.network.send(sender, receiver, data)

    story.cluster.send = send
    founder.start()
    story.wait(1)
    assert len(founder.node.strong.raft.members.members) > 1


def test_a_newcomer_that_founded_its_own_cluster_neither_joins_nor_disturbs(story):
    story.kill(former := story.roles()[0])  # for a term above the newcomer's
    story.restart(former)
    story.do(story.strong.put("k", 1))
    raft = story.node(leader := story.roles()[0]).strong.raft
    term, story.cluster.on_event = raft.term, lambda machine, node: None  # there are two logs
    story.cluster._build("n4", {"n4": Addresses("n4", "n4")}).start()
    story.wait(0.5)
    story.do(story.admin.change_members(add=NewNode("n4", "n4:1", "n4:2")))
    story.wait(2)
    assert (raft.term, awaited(story, leader)) == (term, ["n4"])


def test_the_operator_finds_a_lone_nodes_successor_of_which_its_client_never_heard(make_story):
    story = make_story(size=1).with_tables()
    cluster = story.cluster
    assert cluster.admin is cluster.admin  # it has yet to connect
    successor = story.do(cluster.launch("n1", stand_in=True))
    story.do(story.admin.change_members(add=successor, remove="n1"))
    story.until(lambda: story.node("n1") is None)
    assert list(story.do(cluster.admin.list_members())["members"]) == [successor.id]
