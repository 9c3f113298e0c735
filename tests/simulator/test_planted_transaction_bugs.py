"""Bugs in transactions, locks and watches, each of which its workload must catch."""

import pytest

from kvstore.leading.snapshots import Snapshots
from kvstore.leading.transaction import Transaction
from kvstore.leading.watches import Watches
from kvstore.state import commits
from kvstore.state.atomic import Draft
from kvstore_client.coordination import AsyncLock
from tests.simulator.planting import Bug

BUGS = [
    Bug(
        "a commit does not wait for its participants",
        *(Transaction, "seal", 'in ("inside", "failed")', "is None"),
        caught_as={"wrong-total"},
        workload="bank",
        faults="",
    ),
    Bug(
        "a retried call counts twice",
        *(Transaction, "join", "self.participants[1:]", "()"),
        caught_as={"wrong-total"},
        workload="bank",
        faults="",
    ),
    Bug(
        "reads of keys are not validated",
        *(commits, "_validate", "in commit.keys", "in ()"),
        caught_as={"lost-update", "incompatible-order"},
        workload="list-append-repeatable-read",
        faults="delay",
    ),
    Bug(
        "scans are not validated",
        *(commits, "_validate", "in commit.ranges", "in ()"),
        caught_as={"G2-item", "G-single"},
        workload="list-append",
        faults="delay",
    ),
    Bug(
        "a snapshot shows later writes",
        *(Snapshots, "get", "versions is None", "True"),
        caught_as={"wrong-total"},
        workload="bank",
        faults="delay",
    ),
    Bug(
        "read committed sees open transactions",
        *(Transaction, "__init__", "= isolation", "= 'read_uncommitted'"),
        caught_as={"dirty-read"},
        workload="list-append-read-committed",
        faults="delay",
    ),
    Bug(
        "a fence is not checked",
        *(Draft, "_work_out", "if step.condition:", "if False:"),
        caught_as={"stale-fence"},
        workload="lock",
        faults="",
    ),
    Bug(
        "a waiter takes the lock once the one ahead of it has gone",
        *(AsyncLock, "_wait_for_turn", "position = watch.position", "return"),
        caught_as={"two-holders"},
        workload="lock",
        faults="reset,pause",
    ),
    Bug(
        "a watch ignores what changed between its polls",
        *(Watches, "poll", "table_prefix, watch.after)", "table_prefix, 1 << 62)"),
        caught_as={"gap"},
        workload="watch",
        faults="",
    ),
    Bug(
        "a watch goes on past the start of the history",
        *(Watches, "poll", "watch.after < (", "0 > ("),
        caught_as={"gap"},
        workload="watch",
        faults="majority,kill-all",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
