"""Deadlines fire late, never early, and do fire."""

import pytest

from kvstore.state import deduplication, keys


def test_a_ttl_runs_on_through_one_election_after_another(story):
    story.do(story.strong.put("k", 1, ttl=6))
    written_at = story.loop.now
    for _ in range(4):
        story.wait(1)
        leader, *_ = story.roles()
        story.kill(leader)
        assert story.do(story.strong.get("k")) == 1
        story.restart(leader)
    story.wait(written_at + 6.5 - story.loop.now)
    assert story.do(story.strong.get("k")) is None


@pytest.mark.parametrize("jumper", ["n1", "n2", "n3"])
def test_one_clock_jumping_an_hour_expires_nothing_even_across_a_restart(story, jumper):
    story.do(story.strong.put("k", 1, ttl=600))
    story.machines[jumper].clock_shift = 3600
    for _ in range(3):
        story.kill(*story.nodes)
        story.restart(*story.nodes)
        story.wait(2)
        assert story.do(story.strong.get("k")) == 1


def test_time_spent_switched_off_counts_when_the_clocks_agree(story):
    story.do(story.strong.put("short", 1, ttl=60))
    story.do(story.strong.put("long", 1, ttl=600))
    story.kill(*story.nodes)
    story.wait(100)
    story.restart(*story.nodes)
    assert story.do(story.strong.get_many(["short", "long"])) == {"long": 1}


def test_more_keys_than_one_entry_expires_all_go_and_leave_no_index(story):
    story.do(story.strong.put_many({f"k{number}": 1 for number in range(2500)}, ttl=1))
    story.do(story.strong.put("k7", "kept"))
    story.wait(1.2)
    leader = story.node(story.roles()[0])
    assert [key for key, _ in leader.strong.export(leader.catalog.table("app.strong"))] == [b"k7"]
    index = leader.strong.state.store.scan(*keys.of_kind(keys.EXPIRY))
    assert [key for key, _ in index if key[9:10] == keys.DATA] == []


def test_a_client_whose_session_expired_opens_another(story, monkeypatch):
    monkeypatch.setattr(deduplication, "SESSION_IDLE_MS", 500)
    table = story.table("strong", None)
    sessions = story.node("n1").strong.state.store
    before = len(list(sessions.scan(*keys.of_kind(keys.SESSION))))
    assert story.do(table.incr("n")) == 1
    story.wait(2)
    assert len(list(sessions.scan(*keys.of_kind(keys.SESSION)))) == before
    assert story.do(table.incr("n")) == 2
