"""Faults in an order that the seeds' own mixes come upon only once in dozens of runs.

Each stays within what a cluster of three must survive.
"""

import asyncio

from kvstore_chaos.faults import Fault
from kvstore_chaos.faults.members import change_members

ELECTION_SECONDS = 1.5


async def _isolate(target, node):
    others = [other for other in target.nodes if other != node]
    await target.block([link for other in others for link in ((node, other), (other, node))])


async def _lose_the_second_copy(target, random):
    """Two nodes commit. One of them is damaged, and can then reach only the third."""
    (damaged,) = target.minority
    keeper, behind = random.sample([node for node in target.nodes if node != damaged], 2)
    await _isolate(target, behind)
    await asyncio.sleep(ELECTION_SECONDS)
    harmed = await target.kill_and_damage(damaged, "truncate", random)
    await _isolate(target, keeper)
    await target.restart([damaged])
    await asyncio.sleep(ELECTION_SECONDS)
    yield harmed
    await target.block([])


async def _lose_the_followers_writes(target, random):
    """The followers' disks fall behind and lose power. They come back without their leader."""
    leader = await target.leader() or await target.next_leader()
    followers = [node for node in target.nodes if node != leader]
    for node in followers:
        target.set_disk(node, "slow")
    await asyncio.sleep(random.uniform(0.2, 0.5))
    for node in followers:
        target.cut_power(node)
        target.set_disk(node, "sound")
    await _isolate(target, leader)
    await target.restart(followers)
    await asyncio.sleep(ELECTION_SECONDS)
    yield ", ".join(followers)
    await target.block([])


async def _lose_the_leaders_answers(target, random):
    """One follower is heard by the leader, and hears nobody until its callers have given up."""
    leader = await target.leader() or await target.next_leader()
    deaf = random.choice([node for node in target.nodes if node != leader])
    await target.block([(node, deaf) for node in target.nodes if node != deaf])
    await asyncio.sleep(5.5)
    yield deaf
    await target.block([])


async def _answer_late(target, random):
    """Whatever reaches the leader is logged, and commits only after its caller has given up."""
    leader = await target.leader() or await target.next_leader()
    followers = [node for node in target.nodes if node != leader]
    await target.block([(node, leader) for node in followers])
    await asyncio.sleep(0.5)
    await target.kill(target.nodes)
    await asyncio.sleep(6)
    await target.block([])
    await target.restart(target.nodes)
    yield leader


async def _strand_with_a_learner(target, random):
    """The leader is cut off from the other voters, beside a newcomer that has no vote yet."""
    leader = await target.leader() or await target.next_leader()
    newcomer = await target.launch(leader, stand_in=True)
    adding = asyncio.create_task(change_members(target, add=newcomer))
    while not (adding.done() or any(node.catalog.members.change for node in target.running())):
        await asyncio.sleep(0.001)
    await _isolate(target, leader)
    await asyncio.sleep(ELECTION_SECONDS)
    await target.block([])
    await adding
    yield newcomer.id
    await change_members(target, remove=newcomer.id)


AMBUSHES = {
    name: Fault.of(name, "ambush", steps, simulated_only=True)
    for name, steps in {
        "second-copy-lost": _lose_the_second_copy,
        "followers-writes-lost": _lose_the_followers_writes,
        "answers-lost": _lose_the_leaders_answers,
        "late-commit": _answer_late,
        "stranded-learner": _strand_with_a_learner,
    }.items()
}
