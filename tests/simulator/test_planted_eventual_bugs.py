"""Bugs in eventual tables, read levels and the client's cache. Each must be caught."""

import pytest

from kvstore.api.router import Router
from kvstore.replication.eventual.collection import Collector
from kvstore.replication.eventual.feed import Feed
from kvstore.replication.eventual.mode import EventualMode
from kvstore.replication.eventual.replica import Replica
from kvstore.replication.eventual.shipping import Shipper
from kvstore.replication.eventual.writes import Writing
from kvstore_client import fetching
from kvstore_client.cache import Cache
from kvstore_client.dispatch.dispatcher import Dispatcher
from tests.simulator.planting import Bug

BACKWARDS = {"read-your-writes", "monotonic-reads"}

BUGS = [
    Bug(
        "a tombstone is purged before every member has it",
        *(Collector, "_is_safe", "len(vectors) == len(self._replica.disk.peers)", "True"),
        caught_as={"resurrection"},
        workload="eventual",
        faults="majority",
    ),
    Bug(
        "the last write to arrive wins",
        *(Replica, "_merge", "rows.rank(stored) > (stamp, origin)", "False"),
        caught_as={"divergence"},
        workload="eventual",
        faults="majority",
    ),
    Bug(
        "a replica takes records after a gap",
        *(Shipper, "_on_shipment", "if known >= 0 else []", "if known >= 0 else shipment.records"),
        caught_as={"divergence", "lost-write"},
        workload="eventual",
        faults="lossy",
    ),
    Bug(
        "a stamp ignores what the client has seen",
        *(EventualMode, "_write", "seen.get(SEEN_STAMP, 0)", "0"),
        caught_as={"write-order"},
        workload="handover",
        faults="majority,clock-jump",
    ),
    Bug(
        "a node answers a client that has seen more than it has",
        *(EventualMode, "_can_serve", "request.read == wire.LOCAL", "True"),
        caught_as=BACKWARDS,
        workload="handover",
        faults="majority",
    ),
    Bug(
        "a follower answers a session that is ahead of it",
        *(Router, "_replica_suffices", "request.read == wire.LOCAL", "True"),
        caught_as=BACKWARDS,
        mode="strong",
        workload="handover",
        faults="majority",
    ),
    Bug(
        "a write leaves the client's cache as it was",
        *(Cache, "forget", "if key in self._entries:", "if False:"),
        caught_as={"read-your-writes"},
        workload="eventual",
        faults="",
    ),
    Bug(
        "an answer that is being refreshed never expires",
        *(fetching.Fetcher, "fresh", "cached.expires_at", "math.inf"),
        caught_as={"staleness"},
        workload="cache",
        faults="",
        nodes=1,
    ),
    Bug(
        "the cache answers a session that came from elsewhere",
        *(fetching, "_suits", " and not route.session", ""),
        caught_as=BACKWARDS,
        workload="handover",
        faults="",
    ),
    Bug(
        "a write in doubt is sent again",
        *(Dispatcher, "_retry", "batch.in_doubt and batch.session is None", "False"),
        caught_as={"count-too-high", "count-too-low"},
        workload="merging",
        faults="reset,slow-disk",
    ),
    Bug(
        "all nodes add to one cell",
        *(Writing, "incr", "cells.name(COUNTER, self._origin)", "cells.name(COUNTER, 0)"),
        caught_as={"count-too-high", "count-too-low"},
        workload="merging",
        faults="majority",
    ),
    Bug(
        "a resolution replaces versions that its writer never read",
        *(Writing, "resolve", "c.hex() in named", "True"),
        caught_as={"lost-write"},
        workload="merging",
        faults="slow-disk",
    ),
    Bug(
        "the feed passes over a change while its watcher waits",
        *(Feed, "tick", "bisect_left(changed, poll.high)", "bisect_left(changed, poll.low)"),
        caught_as={"divergence"},
        workload="feed",
        faults="",
    ),
]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.name)
def test_the_simulator_catches(bug, monkeypatch):
    bug.check(monkeypatch)
