from contextlib import ExitStack
from itertools import compress

import pytest

from kvstore_client import Client
from tests.cluster.load import (
    EVENTUAL,
    PATIENCE,
    STRONG,
    Writer,
    await_progress,
    contents,
    create_tables,
    eventually,
    repeating,
)

SMALL_LOG = {"segment_bytes": 16_384, "checkpoint_bytes": 32_768, "retention_bytes": 32_768}


@pytest.mark.parametrize("nodes", [1, 3, 5])
def test_no_acknowledged_write_is_lost_to_kill_9(make_cluster, nodes):
    cluster = make_cluster(nodes=nodes, tuning=SMALL_LOG)
    create_tables(cluster)
    with ExitStack() as stack:
        writers = [
            Writer(stack.enter_context(Client(cluster.node_url(node), timeout=1)), table, node)
            for node in cluster.ids
            for table in (STRONG, EVENTUAL)
        ]
        tallies = [writer.acknowledged for writer in writers]
        with repeating(writers):
            await_progress(tallies)
            leader = cluster.leader()
            leader_first = sorted(cluster.ids, key=lambda node: node != leader)
            rounds = {1: [], 3: [[node] for node in leader_first], 5: [leader_first[:2]]}[nodes]
            for victims in [*rounds, cluster.ids]:
                cluster.kill(*victims)
                if victims != cluster.ids:
                    survivors = [node not in victims for node in cluster.ids for _ in range(2)]
                    await_progress(list(compress(tallies, survivors)))
                assert sorted(cluster.start()) == sorted(victims)
                await_progress(tallies)

    strong, eventual = (
        {pair for tally in tallies[offset::2] for pair in tally.items()} for offset in (0, 1)
    )
    assert strong <= contents(cluster, "n1", STRONG).items()
    for node in cluster.ids:
        eventually(lambda node=node: eventual <= contents(cluster, node, EVENTUAL).items())


def test_an_increment_retried_through_a_leader_kill_applies_once(make_cluster):
    cluster = make_cluster(chaos=True)
    create_tables(cluster)
    # Followers get an entry well before the leader hears of it, so a kill leaves calls in doubt.
    cluster.network.delay(20)
    totals = []
    with Client(cluster.url, timeout=PATIENCE) as client:
        table = client.table(STRONG)
        with repeating([lambda: totals.append(table.incr("hits"))] * 8):
            for _ in range(2):
                await_progress([totals], 50)
                cluster.kill(cluster.leader())
                await_progress([totals], 50)
                cluster.start()
        assert sorted(totals) == list(range(1, table.get("hits") + 1))


def test_a_node_that_was_down_through_a_log_trim_catches_up_by_snapshot(make_cluster):
    cluster = make_cluster(tuning=SMALL_LOG)
    create_tables(cluster)
    leader = cluster.leader()
    absent, other = (node for node in cluster.ids if node != leader)
    cluster.kill(absent)
    written = {f"k{number}": f"{number:04}" * 1000 for number in range(150)}
    with Client(cluster.url, timeout=PATIENCE) as client:
        for key, value in written.items():
            client.table(STRONG).put(key, value)
            client.table(EVENTUAL).put(key, value)

    cluster.start()

    def caught_up():
        modes = cluster.statuses().get(absent, {}).get("modes")
        return (
            modes
            and modes["strong"]["snapshots_installed"]
            and contents(cluster, absent, EVENTUAL) == written
        )

    eventually(caught_up)
    # Only the leader answers strong reads. With a write that `other` lacks, `absent` must win.
    cluster.kill(other)
    with Client(cluster.url, timeout=PATIENCE) as client:
        client.table(STRONG).put("last", 1)
    cluster.kill(leader)
    cluster.start(other)
    assert cluster.leader() == absent
    assert contents(cluster, absent, STRONG) == written | {"last": 1}
