"""New and damaged nodes, tombstone collection and reconciliation."""

import pytest

from kvstore.replication.eventual.rows import HEADER
from kvstore_client import Unavailable
from tests.replication.test_eventual import everywhere
from tests.simulator.story import CRAMPED


def mode(story, node):
    return story.node(node).modes["eventual"]


def stored(story, node):
    return {key[9:]: row for key, row in mode(story, node).replica.store.scan(b"t", b"u")}


def total(story, figure):
    return sum(mode(story, node).status()[figure] for node in story.nodes)


def empty_the_disk(story, node):
    story.kill(node)
    volume = story.machines[node].disk.volumes["eventual"]
    volume.files.clear()
    volume.engines.clear()


def test_an_emptied_node_is_unavailable_until_it_has_a_copy_and_that_is_not_cached(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    story.do(story.admin.create_table("app.cached", mode="eventual", cache_ttl=3600))
    for number in range(30):
        story.do(story.table("cached", "n1").put(f"k{number}", number))
    story.wait(1)
    empty_the_disk(story, "n3")
    story.isolate("n3")
    story.restart("n3")
    table = story.table("cached", "n3", timeout=2)
    for call in (table.get("k0"), table.get("k0", read="local"), table.put("k0", 1)):
        with pytest.raises(Unavailable, match="copying"):
            story.do(call)
    story.heal()
    assert story.do(table.get("k0")) == 0
    assert mode(story, "n3").status()["copies_received"] == 1


def test_one_copy_is_enough_although_writes_go_on_during_it(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    table = story.table("eventual", "n1")
    story.kill("n3")
    for number in range(100):
        story.do(table.put(f"k{number}", bytes(300)))
    story.restart("n3")
    for _ in range(100):
        story.do(table.put("hot", bytes(900)))
        story.wait(0.02)
    story.until_equal()
    assert mode(story, "n3").status()["copies_received"] == 1


def test_a_new_cluster_serves_with_a_member_that_has_never_answered(make_story):
    story = make_story()
    send = story.cluster.send

    def without_n3(sender, receiver, message):
        if "n3" not in (sender, receiver) or not message.startswith(b"\x92\xa8eventual"):
            send(sender, receiver, message)

    story.cluster.send = without_n3
    story.with_tables()
    story.do(story.table("eventual", "n2").put("k", 1))
    assert not mode(story, "n3").status()["complete"]
    story.cluster.send = send
    story.wait(2)
    assert everywhere(story, "k") == [1] * 3


def test_tombstones_and_expired_values_are_collected_and_live_ones_are_not(story):
    table = story.table("eventual", "n1")
    story.do(table.put_many({"deleted": 1, "kept": 2}))
    story.do(table.put("expired", 3, ttl=1))
    story.do(table.add("set", 1, 2))
    story.do(table.delete("set"))
    story.do(table.delete("deleted"))
    story.until(lambda: [list(stored(story, node)) for node in story.nodes] == [[b"kept"]] * 3)


def test_a_deleted_key_never_returns_however_long_a_node_was_away(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    story.isolate("n3")
    story.do(story.table("eventual", "n3").put("k", "old, and known to no one else"))
    story.wait(0.1)
    story.do(story.table("eventual", "n1").delete("k"))
    story.wait(60)
    assert total(story, "rows_purged") == 0
    story.heal()
    story.until(lambda: not any(stored(story, node) for node in story.nodes))
    assert everywhere(story, "k") == [None] * 3


def test_one_fast_clock_collects_no_value_before_its_time(story):
    story.do(story.table("eventual", "n1").put("k", 1, ttl=600))
    story.do(story.cluster.shift_clock("n2", 3600))
    story.wait(15)
    story.do(story.cluster.shift_clock("n2", 0))
    assert everywhere(story, "k") == [1] * 3


def test_a_node_that_lost_a_collected_tombstone_does_not_bring_the_key_back(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    table, volume = story.table("eventual", "n1"), story.machines["n3"].disk.volumes["eventual"]
    story.do(table.put("k", "old"))
    story.wait(1)
    before = {name: bytes(file.cached) for name, file in volume.files.items()}
    story.do(table.delete("k"))
    story.until(lambda: total(story, "rows_purged") == 3)
    story.kill("n3")
    for name, content in before.items():
        volume.files[name].cached[:] = volume.files[name].durable[:] = content
    volume.engines["engine"].forget_everything()
    for number in range(30):  # until no backlog has the tombstone either
        story.do(table.put(f"other{number}", number))
    story.wait(1)
    story.isolate("n3")
    story.restart("n3")
    story.wait(0.1)
    assert b"k" in stored(story, "n3")

    story.heal()
    story.until(lambda: mode(story, "n3").status()["copies_received"])
    assert everywhere(story, "k") == [None] * 3


@pytest.mark.parametrize("keys", [100, 4000])
def test_reconciliation_repairs_what_differs_and_sends_little_else(story, keys):
    story.do(story.table("eventual", "n1").put_many({f"k{n:04}": "old" for n in range(keys)}))
    story.wait(1)
    old = stored(story, "n2")[b"k0050"]
    story.do(story.table("eventual", "n1").put("k0050", "new"))
    story.until(lambda: total(story, "reconciliations") >= 3)
    assert total(story, "rows_compared") == 0

    store, prefix = mode(story, "n2").replica.store, story.node("n2").catalog.table("app.eventual")
    store.put(prefix.prefix + b"k0050", old)
    store.delete(prefix.prefix + b"k0099")
    story.until(lambda: total(story, "rows_repaired") == 2)
    story.wait(0.1)
    assert stored(story, "n2") == stored(story, "n1")
    assert len(stored(story, "n1")) == keys
    assert total(story, "rows_compared") <= 3 * 2 * 8


def test_a_write_wins_over_what_its_client_read_whatever_the_clocks_say(story):
    story.do(story.cluster.shift_clock("n1", 3600))
    story.isolate("n1")
    story.do(story.table("eventual", "n1").put("k", "first"))
    reader = story.table("eventual", "n1")
    assert story.do(reader.get("k")) == "first"
    behind = story.client(node="n2").table("app.eventual", session=reader.session_token())
    story.do(behind.put("k", "second"))
    story.heal()
    story.wait(3)
    assert everywhere(story, "k") == ["second"] * 3


def test_equal_stamps_are_settled_for_the_whole_record(story):
    story.cut(("n1", "n2"), ("n1", "n3"), ("n2", "n3"))
    story.do(story.cluster.shift_clock("n3", 3600))
    ahead = story.table("eventual", "n3")
    story.do(ahead.put("other", 0))
    revisions = set()
    for node, ttl in ("n1", 1000), ("n2", None):
        table = story.client(node=node).table("app.eventual", session=ahead.session_token())
        revisions.add(story.do(table.put_many({"a": node, "b": node}, ttl=ttl)))
    assert len(revisions) == 1
    story.do(story.cluster.shift_clock("n3", 0))
    story.heal()
    story.wait(3)
    rows = {stored(story, node)[key] for node in story.nodes for key in (b"a", b"b")}
    (row,) = rows
    assert bool(HEADER.unpack_from(row)[3]) == row.endswith(b"n1")
