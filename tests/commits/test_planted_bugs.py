"""Bugs in two-phase commit, each of which its workload must catch."""

import pytest

from kvstore.state.locks import Locks
from kvstore.state.workflows import branches
from kvstore_client.commits import recovery
from kvstore_client.commits.transaction import AsyncGlobalTransaction
from tests.simulator.planting import Bug


def bug(name, *plant, caught_as, faults=""):
    return Bug(name, *plant, caught_as=set(caught_as.split()), workload="two-phase", faults=faults)


BUGS = [
    bug(
        "a later decision replaces the first",
        *(branches, "decide", 'workflow.decision != "undecided"', "False"),
        caught_as="partial-commit",
    ),
    bug(
        "recovery presumes that what is undecided will abort",
        *(recovery, "_finish", '("undecided", "unknown")', '("unknown",)'),
        caught_as="partial-commit",
    ),
    bug(
        "recovery does not look for late prepares",
        *(recovery, "recover", "*in_doubt, ", ""),
        caught_as="stranded",
    ),
    bug(
        "an application that hears no decision rolls back",
        *(AsyncGlobalTransaction, "_ask_to_commit", "except Unavailable", "except KVStoreError"),
        caught_as="partial-commit",
        faults="late-commit",
    ),
    bug(
        "a prepared transaction does not lock what it will write",
        *(Locks, "covers", "key in self._written or ", ""),
        caught_as="wrong-total",
    ),
    bug(
        "an undecided transaction never times out",
        *(branches, "advance", 'decide(state, workflow, "abort", "its lifetime ran out")'),
        "workflow.deadline_ms = 0",
        caught_as="stranded",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
