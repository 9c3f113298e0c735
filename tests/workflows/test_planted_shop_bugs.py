"""The `shop` workload must catch each of these."""

import pytest

from kvstore.state.workflows import progress
from kvstore_client.messaging import AsyncConsumer
from kvstore_client.workflows import AsyncWorker, workers
from tests.simulator.planting import Bug


def bug(name, *plant, caught_as):
    return Bug(name, *plant, caught_as={caught_as}, workload="shop", faults="kill", nodes=1)


BUGS = [
    bug(
        "a step that timed out is not compensated",
        *(progress, "_fail_action", '"unknown"', '"failed"'),
        caught_as="half-done",
    ),
    bug(
        "an empty rollback runs the compensation",
        *(AsyncWorker, "_obey", "command.action_succeeded", "True"),
        caught_as="half-done",
    ),
    bug(
        "a step's writes commit apart from its reply",
        *(workers, "_run", "await tx.add(_Reply(message, await resolved(function(command, tx))))"),
        "await resolved(function(command, tx)); await tx.commit()\n"
        "    await message._calls.join('reply', _Reply(message).encode())",
        caught_as="half-done",
    ),
    bug(
        "a TCC finishes without confirming",
        *(progress, "_run_endings", 'commits and workflow.kind == "saga"', "commits"),
        caught_as="stuck",
    ),
    bug(
        "a handler's events leave their chain",
        *(AsyncConsumer, "_attempt", "chains.follow(message.headers)", "pass"),
        caught_as="lost-order",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
