"""The simulator must catch each way of getting ABD wrong."""

from functools import partial

import pytest

from kvstore.replication.quorum.coordinator import Coordinator
from kvstore.replication.quorum.replica import Replica
from kvstore_chaos.simulator.run import Scenario, simulate
from tests.simulator.planting import Bug

STALE = {"stale-read", "not-linearizable"}


QuorumBug = partial(Bug, mode="quorum")

BUGS = [
    QuorumBug(
        "a read does not write back",
        *(Coordinator, "read", "if unsettled and not call.local:", "if False:"),
        caught_as=STALE,
        workload="register",
        faults="slow-disk,lossy,one-way",
    ),
    QuorumBug(
        "a replica acknowledges before its sync",
        *(Replica, "_keep", "self._syncing.add(name)", "self._syncing.add(name); kept()"),
        caught_as={"lost-element"},
        workload="set",
        faults="blackout,kill-all,slow-disk",
    ),
    QuorumBug(
        "a tag is reused",
        *(
            Coordinator,
            "write",
            "pack(revision, life)",
            "pack(highest + 1, 0)",
        ),
        caught_as=STALE | {"replicas-differ"},
        workload="register",
        faults="delay,slow-disk",
        nodes=5,
    ),
    QuorumBug(
        "a write ignores the tags of others",
        *(Coordinator, "_revisions_above", "max(highest, self._last", "max(0, self._last"),
        caught_as=STALE,
        workload="register",
        faults="delay",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)


@pytest.mark.parametrize("settings", [{"r": 1, "w": 3}, {"r": 3, "w": 1}])
def test_any_quorums_that_overlap_are_linearizable(settings):
    verdict = simulate(Scenario.of(0, 3, "register", "quorum", ("lossy",), settings)).verdict
    assert verdict.valid, verdict.reason


@pytest.mark.parametrize(
    ("mode", "cause"), [(None, "need a mode"), ("strong", "unknown field `r`")]
)
def test_settings_that_a_run_could_not_use_are_refused(mode, cause):
    with pytest.raises(ValueError, match=cause):
        Scenario.of(0, mode=mode, settings={"r": 1})
