import pytest

from kvstore_client import Invalid, Unavailable
from tests.simulator.story import CRAMPED


def everywhere(story, key):
    return [story.do(story.table("eventual", node).get(key)) for node in story.nodes]


def test_both_sides_of_a_partition_answer_and_then_converge(story):
    left, right = story.table("eventual", "n1"), story.table("eventual", "n3")
    story.isolate("n1")
    story.do(left.put("shared", "earlier"))
    story.do(left.put("left", 1))
    story.wait(3)
    story.do(right.put("shared", "later"))
    story.wait(0.1)
    assert everywhere(story, "shared") == ["earlier", "later", "later"]

    story.heal()
    story.until_equal()
    assert everywhere(story, "shared") == ["later"] * 3
    assert everywhere(story, "left") == [1] * 3


def test_a_write_is_relayed_around_a_broken_link(story):
    story.cut(("n1", "n3"))
    story.do(story.table("eventual", "n1").put("k", 1))
    story.wait(1)
    assert everywhere(story, "k") == [1] * 3


def test_a_node_that_restarts_cut_off_serves_what_it_acknowledged(story):
    story.isolate("n2")
    story.do(story.table("eventual", "n2").put("k", 1))
    story.cut_power("n2")
    story.restart("n2")
    assert story.do(story.client(story.token, "n2").table("app.eventual").get("k")) == 1
    story.heal()
    story.wait(2)
    assert everywhere(story, "k") == [1] * 3


def test_a_node_behind_every_backlog_copies_rows_and_no_deleted_key_returns(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    table = story.table("eventual", "n1")
    story.do(table.put("deleted", 1))
    story.until_equal()
    story.kill("n3")
    story.do(table.delete("deleted"))
    for number in range(60):
        story.do(table.put(f"k{number}", number))
    story.wait(1)

    story.restart("n3")
    story.until_equal()
    story.until(lambda: story.node("n3").modes["eventual"].status()["copies_received"] == 1)
    assert everywhere(story, "deleted") == [None] * 3


def test_a_client_never_reads_from_a_node_that_lacks_its_own_write(story):
    table = story.client(timeout=3).table("app.eventual")
    story.cut(("n1", "n2"), ("n1", "n3"), ("n2", "n3"))
    story.do(table.put("k", "mine"))
    (home,) = [node for node, got in zip(story.nodes, everywhere(story, "k"), strict=True) if got]
    story.kill(home)
    with pytest.raises(Unavailable):
        story.do(table.get("k"))
    story.heal()
    story.restart(home)
    assert story.do(table.get("k")) == "mine"


def test_a_node_that_lost_its_data_is_unavailable_rather_than_empty(make_story):
    story = make_story(tuning=CRAMPED).with_tables()
    for number in range(60):
        story.do(story.table("eventual", "n1").put(f"k{number}", number))
    story.until_equal()
    story.wait(1)
    story.kill("n1")
    story.machines["n1"].disk.volumes["eventual"].engines["engine"].forget_everything()
    story.isolate("n1")
    story.restart("n1")
    with pytest.raises(Unavailable, match="copying"):
        story.do(story.table("eventual", "n1").get("k0"))
    story.heal()
    assert story.do(story.table("eventual", "n1").get("k0")) == 0


def test_a_dropped_tables_rows_are_reclaimed_and_never_show_in_its_successor(story):
    story.isolate("n3")
    story.do(story.table("eventual", "n3").put("k", "for the old table"))
    story.do(story.client(node="n1").drop_table("app.eventual"))
    story.do(story.client(node="n1").create_table("app.eventual", mode="eventual"))
    story.heal()
    story.wait(3)
    assert everywhere(story, "k") == [None] * 3
    stores = [node.modes["eventual"].replica.store for node in story.cluster.running()]
    assert [list(store.scan(b"t", b"u")) for store in stores] == [[]] * 3


@pytest.mark.parametrize(
    "condition", [{"if_absent": True}, {"if_revision": 1}, {"if_exists": True}]
)
def test_a_conditional_write_is_refused_with_the_reason(story, condition):
    with pytest.raises(Invalid, match="no single latest value"):
        story.do(story.table("eventual", "n1").put("k", 1, **condition))
    assert everywhere(story, "k") == [None] * 3
