import asyncio
from dataclasses import replace

import msgspec
import pytest

from kvstore.replication import transfer
from kvstore.replication.quorum.messages import Ask, Keep, Message, Vote
from kvstore.settings import Tuning
from kvstore_client import Invalid, OutcomeUnknown, TooLarge, Unavailable
from tests.simulator.story import CRAMPED, ROOMY


@pytest.fixture
def make(make_story):
    def make(size=3, tuning=ROOMY, **settings):
        story = make_story(size=size, tuning=tuning).with_tables()
        story.do(story.admin.create_table("app.quorum", mode="quorum", **settings))
        story.wait(0.5)
        return story

    return make


@pytest.fixture
def story(make):
    return make()


def at(story, node, timeout=10.0):
    return story.table("quorum", node, timeout)


def status(story, node):
    return story.node(node).modes["quorum"].status()


def intercept(story, withhold=lambda sender, receiver, message: False):
    """Lists the quorum messages from now on, and apart from them those that were withheld."""
    sent, withheld, network = [], [], story.cluster.network

    def send(sender, receiver, data):
        channel, body = msgspec.msgpack.decode(data, type=tuple[str, msgspec.Raw])
        if channel == "quorum":
            message = msgspec.msgpack.decode(body, type=Message)
            sent.append(message := message.question if isinstance(message, Ask) else message)
            if withhold(sender, receiver, message):
                withheld.append((sender, receiver, data))
                return
        network.send(sender, receiver, data)

    story.cluster.send = send
    return sent, withheld


def fill(story, node, count):
    for number in range(count):
        story.do(at(story, node).put(f"k{number}", number))


def spoil_log(story, node, *, torn):
    """Flips a bit in the last record, which looks torn once the seal after it is gone."""
    story.kill(node)
    files = story.machines[node].disk.volumes["quorum"].files
    file = files[max(name for name in files if name.endswith(".log") and any(files[name].cached))]
    seal = file.cached.rindex(b"kvsR")
    file.cached[seal - 1] ^= 1
    if torn:
        file.cached[seal:] = bytes(len(file.cached) - seal)
    file.durable, file.unsynced = bytearray(file.cached), []


def test_losing_any_node_causes_no_pause(story):
    leader, other, _ = story.roles()
    table = at(story, other)
    story.do(table.put("k", 0))
    story.kill(leader)
    began = story.loop.now
    story.do(table.put("k", 1))
    assert story.do(table.get("k")) == 1
    assert story.loop.now - began < 0.05


def test_a_client_soon_leaves_a_node_that_is_cut_off(story):
    table = story.client(first="n1").table("app.quorum")
    story.do(table.put("k", 0))
    story.isolate("n1")
    began = story.loop.now
    story.do(table.put("k", 1))
    assert story.loop.now - began < 0.5


def test_distant_nodes_still_make_a_quorum(story):
    story.do(story.cluster.delay(900))
    story.do(at(story, "n1").put("k", 1))
    assert story.do(at(story, "n2").get("k")) == 1


def test_a_batch_costs_one_message_a_peer_and_phase_and_agreed_reads_have_one_phase(story):
    table = at(story, "n1")
    story.do(table.info())
    sent, _ = intercept(story)

    async def batches():
        await asyncio.gather(*(table.put(f"k{n}", n) for n in range(100)))
        await asyncio.sleep(0.05)
        assert await asyncio.gather(*(table.get(f"k{n}") for n in range(100))) == [*range(100)]

    story.do(batches())
    questions = [type(each).__name__ for each in sent if hasattr(each, "round")]
    assert [name for name in questions if name != "Vote"] == [
        *["AskHighest"] * 2,
        *["Keep"] * 2,
        *["Compare"] * 2,
    ]


@pytest.mark.parametrize("read", ["get", "scan"])
def test_a_read_finishes_the_half_done_delete_that_it_shows(story, read):
    async def scan(table):
        return [entry.value async for entry in table.scan()] or None

    story.do(at(story, "n1").put("k", 1))
    story.until_equal()
    intercept(
        story,
        lambda sender, _, message: (
            not hasattr(message, "round") or (isinstance(message, Keep) and sender == "n1")
        ),
    )
    with pytest.raises(OutcomeUnknown, match="too few replicas"):
        story.do(at(story, "n1").delete("k"))
    story.isolate("n3")
    table = at(story, "n2")
    assert story.do(table.get("k") if read == "get" else scan(table)) is None
    story.isolate("n1")
    assert story.do(at(story, "n3").get("k")) is None


def test_a_scan_through_a_node_that_is_behind_misses_nothing(story):
    intercept(story, lambda _, receiver, message: not hasattr(message, "round"))
    story.isolate("n3")
    fill(story, "n1", 9)
    story.isolate("n1")
    story.do(at(story, "n3").put("k45", 45))

    async def scan(**options):
        return [entry.value async for entry in at(story, "n3").scan(**options)]

    assert story.do(scan(limit=3, reverse=True)) == [8, 7, 6]
    assert story.do(scan()) == [0, 1, 2, 3, 4, 45, 5, 6, 7, 8]


def test_a_restarted_coordinator_reuses_no_tag_or_revision(story):
    sent, _ = intercept(story, lambda sender, receiver, message: isinstance(message, Keep))
    for value in range(3):
        story.cluster.set_disk("n1", "slow")
        writes = [story.begin(at(story, "n1").put("k", (value, lane))) for lane in range(2)]
        story.wait(0.02)
        story.cut_power("n1")
        story.restart("n1")
        story.do(asyncio.wait(writes))
        assert all(isinstance(write.exception(), OutcomeUnknown) for write in writes)
    rows = {row for each in sent if isinstance(each, Keep) for _, row in each.rows}
    assert len({row[:8] for row in rows}) == len(rows) == 6


@pytest.mark.parametrize("torn", [True, False])
def test_a_node_that_may_have_lost_a_write_does_not_vote_until_refilled(story, torn):
    story.isolate("n3")
    story.do(at(story, "n1").put("k", 1))
    spoil_log(story, "n2", torn=torn)
    story.isolate("n1")
    story.restart("n2")
    assert status(story, "n2")["health"] == ("torn" if torn else "damaged")
    with pytest.raises(Unavailable):
        story.do(at(story, "n3", timeout=3).get("k"))
    story.heal()
    story.until(lambda: status(story, "n2")["health"] == "sound")
    story.kill("n1", "n2")
    story.restart("n2")
    assert story.do(at(story, "n3").get("k")) == 1


def test_a_vote_cast_before_a_loss_does_not_complete_a_write_after_it(story):
    story.wait(2)
    _, withheld = intercept(
        story, lambda _, receiver, message: isinstance(message, Keep) and receiver == "n3"
    )
    # n2 alone stores the write, then loses it and is refilled by peers that do not have it yet.
    replica = story.node("n1").modes["quorum"].replica
    replica._keep = lambda keep, kept: None
    write = story.begin(at(story, "n1").put("k", 1))
    story.wait(0.04)
    spoil_log(story, "n2", torn=True)
    story.restart("n2")
    intercept(story, lambda sender, receiver, message: isinstance(message, Keep))
    story.until(lambda: status(story, "n2")["health"] == "sound")

    sent, _ = intercept(story, lambda _, to, message: not isinstance(message, Vote))
    story.cluster.network.send(*withheld[0])
    story.wait(0.1)
    assert any(isinstance(each, Vote) for each in sent) and not write.done()
    intercept(story)
    story.do(write)


def test_a_cluster_whose_every_log_is_torn_recovers_by_itself(story):
    fill(story, "n1", 5)
    story.wait(3)
    for node in story.nodes:
        spoil_log(story, node, torn=True)
    story.restart(*story.nodes)
    assert {status(story, node)["health"] for node in story.nodes} == {"torn"}
    assert story.do(at(story, "n2").get("k3")) == 3


def test_a_majority_of_damaged_nodes_refuses_rather_than_guesses(story):
    fill(story, "n1", 5)
    story.wait(3)
    for node in ("n1", "n2"):
        spoil_log(story, node, torn=False)
    story.restart("n1", "n2")
    with pytest.raises(Unavailable, match="sound replicas"):
        story.do(at(story, "n3").get("k3"))


def test_an_emptied_engine_is_refilled_once_even_with_a_node_down(make):
    story = make(size=5, tuning=CRAMPED)
    fill(story, "n1", 40)
    story.wait(1)
    story.kill("n1", "n5")
    story.machines["n1"].disk.volumes["quorum"].engines["engine"].forget_everything()
    # So that no checkpoint comes due by itself.
    story.machines["n1"].settings = replace(story.machines["n1"].settings, tuning=ROOMY)
    story.isolate("n1")
    story.restart("n1")
    with pytest.raises(Unavailable, match="copying"):
        story.do(at(story, "n1", timeout=1).get("k0", read="local"))
    story.heal()
    story.until(lambda: status(story, "n1")["health"] == "sound")
    story.wait(0.1)
    story.cut_power("n1")
    story.isolate("n1")
    story.restart("n1")
    assert status(story, "n1")["health"] == "sound"
    assert story.do(at(story, "n1").get("k0", read="local")) == 0


def test_catching_up_costs_what_was_missed(story):
    fill(story, "n1", 50)
    story.wait(3)
    assert status(story, "n3")["rows_fetched"] < 5
    story.kill("n3")
    fill(story, "n1", 3)
    story.restart("n3")
    story.until_equal()
    assert 3 <= status(story, "n3")["rows_fetched"] <= 6


def test_one_whole_copy_is_enough_although_it_outlasts_the_list_of_changes(make):
    story = make(tuning=Tuning(segment_bytes=8192, retention_bytes=1000, message_bytes=1))
    story.kill("n3")
    story.wait(6)
    fill(story, "n1", 200)
    story.restart("n3")
    fetched = []
    for _ in range(3):
        for _ in range(60):
            story.do(at(story, "n1").put("hot", 1))
            story.wait(0.03)
        fetched.append(status(story, "n3")["rows_fetched"])
    assert fetched[0] >= 200 and fetched[2] - fetched[1] < 20


def test_the_list_of_changes_is_bounded_although_a_peer_keeps_asking(make, monkeypatch):
    monkeypatch.setattr(transfer, "HELD_LOG_BYTES", 300)
    story = make(tuning=Tuning(segment_bytes=8192, retention_bytes=100))
    replica = story.node("n1").modes["quorum"].replica
    story.until(replica.awaited_places)
    _, withheld = intercept(
        story, lambda sender, _, message: sender == "n1" and isinstance(message, transfer.Chunk)
    )
    story.until(lambda: withheld)
    for number in range(40):
        story.do(at(story, "n1").put("hot", number))
    story.wait(0.1)
    kept_bytes = sum(len(key) + len(row) for key, row in replica.store.scan(b"j", b"k"))
    assert 300 < kept_bytes < 800


def test_a_coordinator_holds_only_so_much(make):
    story = make(tuning=Tuning(segment_bytes=8192, queue_bytes=20_000))
    story.isolate("n1")
    writes = [story.begin(at(story, "n1", 0.2).put("k", bytes(5000))) for _ in range(20)]
    story.wait(0.1)
    assert status(story, "n1")["open_rounds"] == 4
    story.do(asyncio.wait(writes))
    assert any("overloaded" in str(write.exception()) for write in writes)


def test_an_unused_mode_sends_nothing(make_story):
    story = make_story().with_tables()
    sent, _ = intercept(story)
    story.wait(3)
    assert sent == []


def test_an_emptied_node_neither_votes_nor_answers_alone_until_refilled(story):
    intercept(story, lambda sender, receiver, message: "n3" in (sender, receiver))
    story.do(at(story, "n1").put("k", 1))
    story.empty("n2")
    intercept(story, lambda sender, receiver, message: "n1" in (sender, receiver))
    story.restart("n2")
    story.until(lambda: "app.quorum" in story.node("n2").catalog.tables)
    for node, read in (("n3", "linearizable"), ("n2", "local")):
        with pytest.raises(Unavailable):
            story.do(at(story, node, timeout=3).get("k", read=read))
    intercept(story)
    assert story.do(at(story, "n2").get("k")) == 1


def test_a_dropped_tables_rows_are_reclaimed(story):
    fill(story, "n1", 3)
    story.do(story.admin.drop_table("app.quorum"))
    story.wait(1)
    for node in story.cluster.running():
        assert list(node.modes["quorum"].replica.store.scan(b"t", b"u")) == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda table: table.put("k", 1, ttl=5), "when a key expires"),
        (lambda table: table.put("k", 1, if_absent=True), "check a condition"),
        (lambda table: table.put("k", 1, idempotency_key="a"), "idempotency key"),
        (lambda table: table.put_many({"k": 1}), "several keys as one"),
        (lambda table: table.incr("k"), "in one step"),
    ],
)
def test_what_takes_consensus_is_refused_with_the_reason(story, call, cause):
    with pytest.raises(Invalid, match=cause):
        story.do(call(at(story, "n1")))


def test_get_many_refuses_a_reply_that_is_too_large(story):
    table = at(story, "n1")
    story.do(table.put("k", bytes(1_000_000)))
    with pytest.raises(TooLarge, match="fewer keys"):
        story.do(table.get_many(["k"] * 34))


def test_a_quorum_larger_than_the_cluster_is_named(make):
    story = make(w=4)
    with pytest.raises(Invalid, match="w=4, but there are 3 nodes"):
        story.do(at(story, "n1").put("k", 1))
