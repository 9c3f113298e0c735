"""Strong replicas compare hashes, and one that a majority contradicts repairs itself."""

from dataclasses import replace
from random import Random

import pytest

from kvstore.diagnosis import diagnose
from kvstore_chaos.simulator.invariants import Broken
from kvstore_client import KVStoreError, Put
from tests.simulator.story import CRAMPED

EAGER = replace(CRAMPED, compare_seconds=1, compare_rows=8)


@pytest.fixture
def story(make_story):
    story = make_story(tuning=EAGER).with_tables()
    write(story)
    story.do(story.strong.put("k", "right"))
    story.until_equal()
    return story


def write(story):
    """Enough to trim the log."""
    for number in range(30):
        story.do(story.strong.put(f"k{number}", bytes(100)))


def diverge(story, node, wrong=b"wrong"):
    """As a bug or bad memory would: durably, and under a good checksum."""
    story.cluster.invariants.divergence_planted = True
    state = story.node(node).strong.state
    key = state.catalog.tables["app.strong"].prefix + b"k"
    state.store.put(key, state.store.get(key).replace(b"right", wrong))
    state.commit()
    state.store.engine.flush(lambda: None)


def status(story, node):
    return story.node(node).strong.status() if story.node(node) else {}


def verdict(story, node):
    return status(story, node).get("comparison", {}).get("verdict")


def local(story, node):
    return story.do(story.client(node=node).table("app.strong", read="local").get("k"))


def problems(story):
    statuses = {name: story.node(name) and story.node(name).status() for name in story.nodes}
    return [(problem.code, problem.node) for problem in diagnose(statuses)]


def until_repaired(story):
    story.until(lambda: all(verdict(story, node) == "equal" for node in story.nodes))
    story.until(lambda: all(status(story, node)["log"] == "sound" for node in story.nodes))


def test_replicas_are_compared_by_default(make_story):
    story = make_story().with_tables()
    story.until(lambda: all(verdict(story, node) == "equal" for node in story.nodes), seconds=65)


def test_a_hash_that_never_came_is_not_taken_for_an_equal_one(story):
    leader, _, absent = story.roles()
    story.until(lambda: verdict(story, leader) == "equal")
    story.kill(absent)
    story.until(lambda: verdict(story, leader) == "incomplete")
    story.wait(5)
    comparison = status(story, leader)["comparison"]
    assert comparison["missing"] == [absent] and comparison["seconds_since_equal"] > 5
    assert ("not_compared", None) in problems(story)
    story.restart(absent)
    until_repaired(story)


def test_a_lone_node_does_not_claim_to_have_been_compared(make_story):
    story = make_story(size=1, tuning=EAGER).with_tables()
    story.until(lambda: verdict(story, "n1") == "alone")


@pytest.mark.parametrize("role", [0, 1], ids=["leader", "follower"])
def test_a_replica_that_a_majority_contradicts_abstains_and_repairs_itself(story, role):
    odd = story.roles()[role]
    diverge(story, odd)
    assert local(story, odd) == "wrong"
    story.until(lambda: story.node(odd) is None)
    story.isolate(odd)
    story.until(lambda: ("replica_outvoted", odd) in problems(story))
    story.until(lambda: status(story, odd).get("log") == "damaged")
    with pytest.raises(KVStoreError):
        local(story, odd)
    story.heal()
    until_repaired(story)
    assert [local(story, node) for node in story.nodes] == ["right"] * 3
    assert [story.machines[node].life for node in story.nodes if node != odd] == [0, 0]


def test_two_replicas_of_five_that_agree_on_a_wrong_state_are_both_repaired(make_story):
    story = make_story(size=5, tuning=EAGER).with_tables()
    write(story)
    story.do(story.strong.put("k", "right"))
    story.until_equal()
    for node in story.roles()[:2]:
        diverge(story, node)
    story.wait(3)
    until_repaired(story)
    assert [local(story, node) for node in story.nodes] == ["right"] * 5


def test_without_a_majority_view_nothing_is_destroyed_until_the_operator_chooses(story):
    first, second, trusted = story.roles()
    diverge(story, first, b"wrong")
    diverge(story, second, b"worse")
    story.wait(10)
    assert [local(story, node) for node in (first, second, trusted)] == ["wrong", "worse", "right"]
    assert problems(story) == [("replicas_differ", None)]

    story.kill(*story.nodes)
    for node in (first, second):
        del story.machines[node].disk.volumes["strong-0"]
        story.cluster.invariants.forget_votes(node)
    story.restart(*story.nodes)
    until_repaired(story)
    assert [local(story, node) for node in story.nodes] == ["right"] * 3


def test_a_disputed_replica_sends_no_snapshot_even_after_a_restart(story):
    odd, sound, absent = story.roles()
    story.wait(0.2)  # a commit index reaches the disk a tick after the last entry
    story.kill(absent)
    diverge(story, odd)
    story.until(lambda: status(story, odd)["disputed_by"] == [sound])
    write(story)
    story.kill(odd, sound)
    story.restart(odd, absent)
    story.until(lambda: status(story, absent)["fetching_snapshot"])
    story.wait(10)
    assert local(story, absent) == "right"
    assert status(story, absent)["snapshots_installed"] == 0


def test_rot_in_rows_that_nobody_reads_is_found_and_repaired(story, monkeypatch):
    *_, rotten = story.roles()
    engine = story.node(rotten).strong.state.store.engine
    (stored,) = story.machines[rotten].disk.volumes["strong-0"].engines.values()
    scan, spoiled = engine.scan, story.node(rotten).catalog.tables["app.strong"].prefix + b"k7"

    def scan_into_damage(*bounds):
        for key, row in scan(*bounds):
            if key == spoiled:
                stored.reads_until_damage = 0
                engine.get(key)
            yield key, row

    monkeypatch.setattr(engine, "scan", scan_into_damage)
    story.until(lambda: story.node(rotten) is None)
    until_repaired(story)
    assert status(story, rotten)["snapshots_installed"] == 1


def test_the_simulator_fails_on_an_alarm_that_it_did_not_plant(story):
    diverge(story, "n1")
    story.cluster.invariants.divergence_planted = False
    with pytest.raises(Broken, match="another"):
        story.wait(5)


@pytest.mark.parametrize("seed", range(3))
def test_drops_expiry_and_restarts_raise_no_alarm_however_replicas_write_back(make_story, seed):
    story = make_story(tuning=replace(EAGER, compare_seconds=0.1, compare_rows=128), seed=seed)
    random, kv = Random(seed), story.admin

    async def succeed(command, tx):
        pass

    async def fill(space):
        await kv.create_namespace(space)
        await kv.create_table(f"{space}.t")
        await kv.create_topic(f"{space}.news")
        topic, table = kv.topic(f"{space}.news"), kv.table(f"{space}.t")
        group = await topic.subscribe("g", visibility=random.uniform(0.1, 0.4))
        await table.put("brief", 1, ttl=random.uniform(0.01, 0.3), idempotency_key="once")
        lease = await kv.lease(1)
        await kv.atomic(Put(table.name, "leased", 1, lease=lease))
        await topic.publish_many(range(3))
        await topic.publish("later", delay=0.2)
        await group.receive(1)
        step = kv.step(f"{space}.step")
        step.action(succeed)
        async with step:
            await kv.saga(f"{space}.done", [f"{space}.step"])
        await kv.saga(f"{space}.saga", [f"{space}.step"])
        await random.choice(
            [
                lambda: kv.drop_table(table.name),
                lambda: kv.drop_topic(topic.name),
                group.drop,
                lambda: kv.drop_namespace(space, force=True),
            ]
        )()

    for number in range(12):
        story.do(fill(f"s{number}"))
        for node in story.cluster.running():
            node.strong.state.store._write_back_rows = random.choice((1, 1000))
        restarted = random.choice(story.roles()[1:])
        story.kill(restarted)
        story.restart(restarted)
        story.wait(random.uniform(0, 0.3))
    story.wait(2)
    until_repaired(story)
    assert status(story, story.roles()[0])["comparison"]["verdicts"]["equal"] > 10


def test_the_range_in_which_a_pass_stalled_is_compacted(story, monkeypatch):
    engine, compacted = story.node("n1").strong.state.store.engine, []
    scan, cluttered = engine.scan, story.node("n1").catalog.tables["app.strong"].prefix + b"k2"

    def slow_scan(*bounds):
        for key, row in scan(*bounds):
            story.loop.now += 0.1 * (key == cluttered)
            yield key, row

    monkeypatch.setattr(engine, "compact", lambda ranges, done: compacted.extend(ranges))
    story.wait(3)
    assert not compacted
    monkeypatch.setattr(engine, "scan", slow_scan)
    story.until(lambda: compacted)
    assert cluttered in dict(scan(*compacted[0])) and len(list(scan(*compacted[0]))) <= 8
