"""The controls must really bite, and what no fault explains must fail the run."""

import asyncio
import time
from random import Random

from kvstore_chaos.choices import Choices
from kvstore_chaos.real import clock
from kvstore_chaos.real.campaign import run_rounds
from kvstore_chaos.real.cluster import RealCluster
from kvstore_chaos.real.options import Subject, Via
from kvstore_chaos.real.rounds import plan_rounds
from kvstore_chaos.workloads.base import within

SEED = 11  # its first fault comes at once


async def test_a_shifted_clock_reaches_the_node_and_outlasts_a_restart(make_cluster):
    local = make_cluster(nodes=1, module=clock.__name__)
    cluster = RealCluster(local, "eventual", Random(0))
    admin = cluster.clients.binary(local.token, None, 30)
    await admin.create_namespace("a")
    await admin.create_table("a.b", "eventual")

    async def hours_ahead():  # an eventual table's revision is its node's time, in microseconds
        return round((await admin.table("a.b").put("k", 1) / 1e6 - time.time()) / 3600)

    assert await hours_ahead() == 0
    await cluster.shift_clock("n1", 3600)
    assert await hours_ahead() == 1
    await cluster.shift_clock("n1", 7200)
    await cluster.kill(["n1"])
    await cluster.restart(["n1"])
    await admin.list_tables()
    assert await hours_ahead() == 2
    await cluster.clients.close()


async def test_a_node_that_meets_a_bad_block_restarts_itself_and_is_refilled(make_cluster):
    tuning = {"checkpoint_bytes": 100_000, "segment_bytes": 4096, "retention_bytes": 2000}
    local = make_cluster(chaos=True, tuning=tuning)
    cluster, random = RealCluster(local, "strong", Random(0)), Random(0)
    admin = cluster.clients.binary(local.token, None, 30)
    await admin.create_namespace("a")
    await admin.create_table("a.b")
    values = {f"k{number}": random.randbytes(1000) for number in range(120)}
    await admin.table("a.b").put_many(values)
    victim = next(node for node in local.ids if node != local.leader())

    async def flushed():
        return any(local.directory.glob(f"{victim}/strong-0/engine-*/*.sst")) and any(
            "flush_finished" in log.read_text()
            for log in local.directory.glob(f"{victim}/strong-0/engine-*/LOG")
        )

    async def refilled():
        strong = [each["modes"]["strong"] for each in (await cluster.statuses()).values()]
        return [(each["log"], each["applied"]) for each in strong] == 3 * [
            ("sound", strong[0]["applied"])
        ]

    assert await within(60, flushed)
    await cluster.kill([victim])
    path = max(local.directory.glob(f"{victim}/strong-0/*/*.sst"), key=lambda p: p.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    await cluster.restart([victim])
    pid = local.node(victim).pid
    # A follower reads a row only to apply a condition on it.
    await asyncio.gather(*(admin.table("a.b").put(key, 0, if_exists=True) for key in values))

    assert await within(60, refilled)
    assert "restarting, to repair from the peers" in local.log_path(victim).read_text()
    assert local.node(victim).pid == pid
    # This harm was not the cluster's own doing.
    assert [found.name for found in cluster.complaints()] == ["unexplained-damage"]
    await cluster.clients.close()


def test_a_node_that_dies_unexplained_fails_the_run(monkeypatch, tmp_path, capsys):
    async def crash(self, node):
        self._local.kill(node)
        with self._local.log_path(node).open("a") as log:
            log.write("Traceback (most recent call last):\nZeroDivisionError: planted\n")

    monkeypatch.setattr(RealCluster, "pause", crash)
    choices = Choices(1, "strong", "set", ("pause",))
    (round,) = plan_rounds(choices, SEED, 0.5, 100, Via.HTTP, Subject.KVSTORE)
    assert run_rounds([round], tmp_path) == 1
    output = capsys.readouterr().out
    assert "node-died" in output
    assert "node-crashed" in output
    assert f"replay: {round.command}" in output
    assert (tmp_path / "data.tar.gz").exists()
