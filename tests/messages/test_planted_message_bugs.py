"""The `messages` workload must catch each of these."""

import pytest

from kvstore.state.topics import consuming, flow
from kvstore.state.topics.publishing import MessageDraft
from kvstore_client.messaging import AsyncProducer
from tests.simulator.planting import Bug


def bug(name, *plant, caught_as):
    return Bug(name, *plant, caught_as={caught_as}, workload="messages", faults="kill")


BUGS = [
    bug(
        "a consumer commits after its timeout",
        *(
            MessageDraft,
            "acknowledge",
            "held = consuming.require_held(self._state, caller, receipt)",
        ),
        "try: held = consuming.require_held(self._state, caller, receipt)\n"
        "    except DeliveryExpired: return",
        caught_as="applied-twice",
    ),
    bug(
        "a delivery that times out is forgotten",
        *(consuming, "time_out", "flow.fail(", "id(flow) or ("),
        caught_as="lost-message",
    ),
    bug(
        "an ordering key holds nothing back",
        *(flow, "append", "if key else ()", "if False else ()"),
        caught_as="out-of-order",
    ),
    bug(
        "a half message that is rolled back is published",
        *(AsyncProducer, "rollback", "False", "True"),
        caught_as="rolled-back-delivered",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
