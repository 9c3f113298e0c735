"""A harness that passes everything proves nothing. Each of these bugs must be caught."""

import pytest

from kvstore.api.forwarding import Forwarder
from kvstore.replication.strong.election import Campaign
from kvstore.replication.strong.leader import Leader
from kvstore.replication.strong.raft import Raft
from kvstore.replication.strong.reads import ReadRounds
from kvstore.replication.strong.replica import Replica
from kvstore.state import deduplication
from kvstore.storage.wal import WriteAheadLog
from kvstore_client.dispatch.batch import Batch
from tests.simulator.planting import Bug

LOST_COMMIT = {"leader-incomplete", "logs-differ", "lost-element", "commit-unsafe"}
STALE = {"stale-read", "not-linearizable"}
EARLY_CALLBACK = "run(int, self._written); self._volume.run(job, int)"

BUGS = [
    Bug(
        "the log calls back before it has written",
        *(WriteAheadLog, "_write", "run(job, self._written)", EARLY_CALLBACK),
        caught_as={"lost-write", "resurrection"},
        workload="eventual",
        faults="blackout,slow-disk",
        nodes=1,
    ),
    Bug(
        "a lone leader acknowledges before its sync",
        *(
            Raft,
            "propose",
            "log.sync(",
            "log.commit = log.last; self._owner.on_commit(); log.sync(",
        ),
        caught_as=LOST_COMMIT,
        workload="set",
        faults="power",
        nodes=1,
    ),
    Bug(
        "a follower acknowledges before its sync",
        *(Raft, "_acknowledge", "min(self._matched, self._log.durable)", "self._matched"),
        caught_as=LOST_COMMIT,
        workload="set",
        faults="followers-writes-lost",
    ),
    Bug(
        "a read skips the leadership check",
        *(ReadRounds, "confirm", "self._unasked.append(done)", "done(True)"),
        caught_as=STALE,
        workload="register",
        faults="pause,leader",
    ),
    Bug(
        "a new leader reads before it has committed an entry",
        *(ReadRounds, "_release", "self._open and ", ""),
        caught_as=STALE,
        workload="register",
        faults="kill,kill-all,slow-disk",
    ),
    Bug(
        "an old term's entry is committed by counting copies",
        *(Leader, "committed", "index >= self.first_index", "True"),
        caught_as=LOST_COMMIT,
        workload="set",
        faults="depose",
    ),
    Bug(
        "a vote is not saved",
        *(Raft, "_on_request_vote", "self._log.save_promises()", "pass"),
        caught_as={"forgotten-vote", "double-vote", "two-leaders"},
        workload="register",
        faults="kill,kill-all",
    ),
    Bug(
        "a voter ignores the candidate's log",
        *(Raft, "_on_request_vote", "< (self._log.last_term, self._log.last)", "is None"),
        caught_as=LOST_COMMIT,
        workload="set",
        faults="kill,kill-all,leader",
    ),
    Bug(
        "a damaged node's vote counts",
        *(Campaign, "_carries", "self.votes[name].health", "0"),
        caught_as=LOST_COMMIT,
        workload="set",
        faults="second-copy-lost",
    ),
    Bug(
        "the log is trimmed before the engine has flushed",
        *(Replica, "count_applied", "store.engine.flush(flushed)", "flushed()"),
        caught_as={"no-progress"},
        workload="set",
        faults="kill-all",
    ),
    Bug(
        "retries are not deduplicated",
        *(deduplication, "once_per_session", "once.sequence in session.outcomes", "False"),
        caught_as={"count-too-high"},
        workload="counter",
        faults="reset,delay",
    ),
    Bug(
        "the client calls a write in doubt refused",
        *(Batch, "fail", "if self.in_doubt:", "if False:"),
        caught_as={"unexpected-element"},
        workload="set",
        faults="pause,leader,delay",
    ),
    Bug(
        "a forwarding node calls a lost request refused",
        *(Forwarder, "on_leader_change", "Outcome.in_doubt", "Outcome.retry"),
        caught_as={"unexpected-element"},
        workload="set",
        faults="answers-lost",
    ),
    Bug(
        "a new leader trusts the fastest wall clock",
        *(Raft, "_on_vote", "campaign.voters.agreed(times_ms)", "max(times_ms.values())"),
        caught_as={"expired-early"},
        workload="expiry",
        faults="clock-jump,kill,kill-all,leader",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
