import pytest

from kvstore.replication.eventual.mode import EventualMode
from kvstore.replication.quorum.mode import QuorumMode
from kvstore.replication.strong.leader import Leader
from kvstore.replication.strong.reconfiguration import Reconfiguration
from tests.replication import test_membership as stories
from tests.simulator.planting import Bug


def test_the_simulator_catches_a_learner_that_counts_towards_a_commit(monkeypatch):
    Bug(
        "a learner counts",
        *(Leader, "committed", "self._voters.agreed(durable)", "sorted(durable.values())[-2]"),
        caught_as={"leader-incomplete", "logs-differ", "commit-unsafe"},
        workload="register",
        faults="stranded-learner",
        mode="strong",
    ).check(monkeypatch)


@pytest.mark.parametrize(
    ("test", "plant"),
    [
        (
            stories.test_a_leaver_first_hands_over_the_writes_that_only_it_has,
            (EventualMode, "ready_for", "return Quorum(", "return True or Quorum("),
        ),
        (
            stories.test_quorum_rows_are_copied_before_their_holders_become_a_minority,
            (QuorumMode, "ready_for", ">= needed", ">= 0"),
        ),
        (
            stories.test_a_leader_takes_no_step_before_it_has_committed_an_entry_of_its_own,
            (Reconfiguration, "_is_settled", ">= leadership.first_index", ">= 0"),
        ),
    ],
    ids=["no hand-over", "no copy", "no entry of its own"],
)
def test_a_story_catches_what_random_faults_seldom_reach(test, plant, make_story, monkeypatch):
    Bug("", *plant, set(), "", "").plant(monkeypatch)
    with pytest.raises(AssertionError):
        test(stories.with_every_mode(make_story()))
