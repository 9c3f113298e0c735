"""Whole simulated clusters, one story a test."""

from random import Random

import pytest

from kvstore.ports import StorageError
from kvstore.replication.strong.raft import NO_COMMANDS
from kvstore.settings import Tuning
from kvstore_client import OutcomeUnknown, Unavailable
from tests.simulator.story import CRAMPED


def fill(story, count, table=None):
    for number in range(count):
        story.do((table or story.strong).put(f"k{number}", number))


@pytest.mark.parametrize("size", [1, 3, 5])
def test_acknowledged_writes_survive_a_power_cut_of_every_node(make_story, size):
    story = make_story(size=size, tuning=CRAMPED).with_tables()
    for number in range(25):
        revision = story.do(story.strong.put("k", number))
        story.cut_power(*story.nodes)
        story.restart(*story.nodes)
        entry = story.do(story.table("strong", None).entry("k"))
        assert (entry.value, entry.revision) == (number, revision)


def test_the_minority_refuses_and_the_majority_goes_on(story):
    old, other, _ = story.roles()
    minority = story.table("strong", old, timeout=3)
    story.do(minority.put("k", "before"))
    story.isolate(old)

    with pytest.raises(OutcomeUnknown):
        story.do(minority.put("k", "in doubt"))
    with pytest.raises(Unavailable, match="majority"):
        story.do(minority.put("k", "refused"))
    with pytest.raises(Unavailable):
        story.do(minority.get("k"))
    story.do(story.table("strong", other).put("k", "after"))
    story.heal()
    assert story.do(minority.get("k")) == "after"


def test_a_paused_leader_serves_no_stale_read(story):
    old, other, _ = story.roles()
    reader = story.table("strong", old)
    story.do(reader.put("k", "old"))
    story.machines[old].pause()
    story.isolate(old)
    story.do(story.table("strong", other).put("k", "new"))

    read = story.begin(reader.get("k"))
    story.wait(0.01)
    story.machines[old].resume()
    story.wait(0.5)
    assert not read.done()
    story.heal()
    assert story.do(read) == "new"


@pytest.mark.parametrize("both_ways", [True, False])
def test_a_follower_that_cannot_hear_the_leader_disturbs_nobody(story, both_ways):
    leader, deaf, _ = story.roles()
    term = story.node(leader).strong.raft.term
    story.cluster.network.block([(leader, deaf), (deaf, leader)][: 1 + both_ways])
    writer = story.table("strong", leader, timeout=0.2)
    for _ in range(20):
        story.do(writer.incr("n"))
        story.wait(0.5)
    story.heal()
    story.until_equal()
    assert [node.strong.raft.term for node in story.cluster.running()] == [term] * 3


def test_a_leader_that_cannot_hear_gives_way(story):
    leader, *others = story.roles()
    story.cluster.network.block([(other, leader) for other in others])
    assert story.do(story.table("strong", others[0]).put("k", 1))
    assert story.node(leader).strong.raft.role != "leader"


def test_a_killed_leader_is_replaced_without_waiting_for_a_timeout(story):
    leader, *_ = story.roles()
    story.do(story.strong.put("k", 1))
    story.kill(leader)
    killed_at = story.loop.now
    story.do(story.strong.put("k", 2))
    assert story.loop.now - killed_at < 0.3  # simulated time


def test_a_retry_through_a_failover_applies_once(story):
    leader, *_ = story.roles()
    story.do(story.strong.incr("n"))
    story.do(story.cluster.delay(100))
    call = story.begin(story.strong.incr("n"))
    story.wait(0.08)  # the followers have the entry, and the leader has not yet heard so
    story.kill(leader)
    assert story.do(call) == 2
    assert story.do(story.strong.get("n")) == 2


def test_a_node_that_was_down_through_a_trim_catches_up_by_snapshot(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    *_, absent = story.roles()
    story.kill(absent)
    fill(story, 100)
    story.restart(absent)
    story.until_equal()
    assert story.node(absent).strong.replica.snapshots_installed == 1


def test_one_snapshot_is_enough_although_writes_go_on_during_it(make_story):
    tuning = Tuning(segment_bytes=65536, retention_bytes=20_000, message_bytes=300)
    story = make_story(tuning=tuning).with_tables()
    _, absent, _ = story.roles()
    story.kill(absent)
    for group in range(30):
        story.do(story.strong.put_many({f"{group}/{n}": bytes(300) for n in range(20)}))
    story.wait(0.3)
    story.restart(absent)
    for _ in range(200):
        story.do(story.strong.put("hot", bytes(900)))
        story.wait(0.02)
    story.until_equal()
    assert story.node(absent).strong.replica.snapshots_installed == 1


def test_a_snapshot_ends_although_its_table_grows_faster_than_its_pages_come(make_story):
    tuning = Tuning(segment_bytes=65536, retention_bytes=2000, message_bytes=1)
    story = make_story(tuning=tuning).with_tables()
    _, absent, _ = story.roles()
    story.kill(absent)
    fill(story, 60)
    story.do(story.cluster.delay(10))
    story.restart(absent)
    replica = story.node(absent).strong.replica
    for step in range(300):
        story.do(story.strong.put_many({f"z{step:03}/{n}": n for n in range(10)}))
        if replica.snapshots_installed:
            break
    assert replica.snapshots_installed == 1
    story.until_equal()


def test_a_snapshot_outlasts_any_log_and_carries_the_writes_and_drops_made_meanwhile(make_story):
    tuning = Tuning(segment_bytes=65536, retention_bytes=10_000, message_bytes=300)
    story = make_story(tuning=tuning).with_tables()
    _, absent, _ = story.roles()
    story.do(story.admin.create_table("app.doomed"))
    story.kill(absent)
    for table in (story.strong, story.admin.table("app.doomed")):
        story.do(table.put_many({f"k{n}": bytes(300) for n in range(150)}))
    fill(story, 60)
    story.do(story.cluster.delay(40))
    story.restart(absent)
    replica, random, writes = story.node(absent).strong.replica, Random(0), 0
    while not replica.snapshots_installed:
        key, writes = f"k{random.randrange(200)}", writes + 1
        story.do(story.strong.put(key, bytes(400)) if writes % 3 else story.strong.delete(key))
        if writes == 150:
            story.do(story.admin.drop_table("app.doomed"))
    assert writes >= 150
    fill(story, 60)
    assert replica.snapshots_installed == 1 and not replica.fetching_snapshot
    story.until_equal()


def test_a_snapshot_replaces_a_longer_log_of_a_dead_term(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    old, other, _ = story.roles()
    doomed = story.table("strong", old, timeout=0.01)
    story.do(story.table("strong", old).put("k", 0))
    story.isolate(old)
    for _ in range(60):
        story.node(old).strong.raft.propose(b"\x90")
    with pytest.raises((OutcomeUnknown, Unavailable)):
        story.do(doomed.put("lost", 1))
    fill(story, 30, story.table("strong", other))
    story.wait(0.2)
    assert story.node(old).strong.log.last > story.node(other).strong.log.last

    network = story.cluster.network
    network._blocked = dict.fromkeys(network._blocked)  # so that what was held never arrives
    story.heal()
    story.until_equal()
    fill(story, 3)
    story.until_equal()
    assert story.node(old).strong.replica.snapshots_installed == 1


@pytest.mark.parametrize("operations", range(1, 40, 2))
def test_a_power_cut_between_any_two_disk_writes_of_a_catch_up_is_harmless(make_story, operations):
    story = make_story(tuning=CRAMPED, seed=operations).with_tables()
    *_, absent = story.roles()
    story.kill(absent)
    fill(story, 20)
    story.cluster.cut_power(absent, after_disk_operations=operations)
    story.restart(absent)
    while story.machines[absent].powered:
        story.do(story.strong.incr("n"))
    story.restart(absent)
    story.until_equal()


def test_revisions_never_go_back_when_the_latest_key_is_deleted_and_the_log_trimmed(make_story):
    story = make_story(size=1, tuning=CRAMPED).with_tables()
    fill(story, 40)
    deleted_at = story.do(story.strong.delete("k39"))
    story.cut_power("n1")
    story.restart("n1")
    assert story.node("n1").strong.log.base > 0
    assert story.do(story.strong.put("k39", 0)) > deleted_at


def flip_a_bit_in_the_log(story, node):
    files = story.machines[node].disk.volumes["strong-0"].files
    file = files[min(name for name in files if name.endswith(".log"))]
    file.cached[30] ^= 1
    file.durable[30] ^= 1


def test_a_node_that_lost_acknowledged_entries_elects_nobody_until_repaired(story):
    leader, damaged, behind = story.roles()
    story.isolate(behind)
    story.do(story.table("strong", leader).put("k", "on two disks"))
    story.kill(leader, damaged)
    flip_a_bit_in_the_log(story, damaged)
    story.heal()
    story.restart(damaged)

    with pytest.raises(Unavailable):
        story.do(story.strong.get("k"))
    story.restart(leader)
    assert story.do(story.strong.get("k")) == "on two disks"
    story.until(lambda: story.node(damaged).strong.status()["log"] == "sound")
    story.kill(story.roles()[0])
    assert story.do(story.strong.get("k")) == "on two disks"


def test_an_emptied_node_does_not_help_elect_one_that_lacks_acknowledged_writes(story):
    leader, emptied, behind = story.roles()
    story.isolate(behind)
    story.do(story.table("strong", leader).put("k", "on two disks"))
    story.kill(leader)
    story.empty(emptied)
    story.heal()
    story.restart(emptied)

    with pytest.raises(Unavailable):
        story.do(story.strong.get("k"))
    story.restart(leader)
    assert story.do(story.strong.get("k")) == "on two disks"
    story.until(lambda: story.node(emptied).strong.status()["log"] == "sound")


def test_an_emptied_node_does_not_confirm_a_leader_that_it_had_helped_depose(story):
    old, *others = story.roles()
    stale_reader = story.table("strong", old, timeout=0.8)
    story.do(stale_reader.put("k", "old"))
    story.machines[old].pause()
    story.isolate(old)
    story.do(story.table("strong", others[0]).put("k", "new"))
    story.kill(others[0])
    story.empty(others[1])
    story.heal()
    story.restart(others[1])
    story.machines[old].resume()
    with pytest.raises(Unavailable):
        story.do(stale_reader.get("k"))


def test_a_damaged_engine_is_refilled_from_the_leader(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    *_, damaged = story.roles()
    fill(story, 50)
    story.kill(damaged)
    for engine in story.machines[damaged].disk.volumes["strong-0"].engines.values():
        engine.reads_until_damage = 0
    story.restart(damaged)
    assert story.node(damaged).strong.status()["log"] == "damaged"
    story.until_equal()


def test_a_lone_node_with_a_damaged_log_refuses_to_start_and_changes_nothing(make_story):
    story = make_story(size=1).with_tables()
    story.kill("n1")
    flip_a_bit_in_the_log(story, "n1")
    files = story.machines["n1"].disk.volumes["strong-0"].files
    before = {name: bytes(file.cached) for name, file in files.items()}
    with pytest.raises(StorageError, match=r"damaged.*no peer"):
        story.restart("n1")
    assert {name: bytes(file.cached) for name, file in files.items()} == before


def test_a_failed_sync_stops_the_node_and_is_never_acknowledged(make_story):
    story = make_story(size=1).with_tables()
    machine, table = story.machines["n1"], story.table("strong", "n1", timeout=0.1)
    story.do(table.put("n", 0))
    life, acknowledged = machine.life, 0
    machine.disk.state = "failing"
    with pytest.raises(OutcomeUnknown):
        while True:
            acknowledged = story.do(table.incr("n"))
    assert machine.life > life

    machine.disk.state = "sound"
    in_cache = story.do(story.strong.get("n"))
    story.cut_power("n1")
    story.restart("n1")
    assert story.do(story.strong.get("n")) == in_cache >= acknowledged


def spare_and_needed(story, leader):
    followers = story.node(leader).strong.raft.leadership.followers
    for _ in range(50):  # there is none after a commit that did without the leader's own disk
        fill(story, 1)
        if any(progress.spare for progress in followers.values()):
            break
    return sorted(followers, key=lambda name: not followers[name].spare)


def test_a_spare_follower_gets_a_lone_write_later_and_well_before_a_heartbeat(story):
    leader = story.roles()[0]
    spare, needed = spare_and_needed(story, leader)
    story.wait(0.02)
    strong = story.node(leader).strong
    followers = strong.raft.leadership.followers
    story.machines[leader].run(story.machines[leader].life, strong.raft.propose, NO_COMMANDS)
    assert followers[spare].sent + 1 == followers[needed].sent == strong.log.last
    story.wait(0.005)
    assert followers[spare].sent == strong.log.last


def test_the_spare_takes_the_place_of_a_follower_that_falls_silent(story):
    leader = story.roles()[0]
    spare, needed = spare_and_needed(story, leader)
    story.isolate(needed)
    fill(story, 2)
    assert spare_and_needed(story, leader) == [needed, spare]
