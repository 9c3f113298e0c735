"""One namespace's latency while another floods: `python -m kvstore_bench.fairness`.

Quiet and flooded rounds alternate on one local cluster, so that the machine's drift falls on both.
The flood comes from another process, and is measured from its first request.
"""

import asyncio
import multiprocessing
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Annotated

import typer

from kvstore.cli.output import print_table
from kvstore.launcher import LocalCluster
from kvstore_bench.floods import FLOODS, Tally, Target, flood
from kvstore_bench.results import Sample
from kvstore_client import AsyncClient, Client

MOST_RATIO = 3

_CALLS_PER_SECOND = 400
_VALUE = bytes(256)
_NICEST = 19
_AUTOGROUP = Path("/proc/self/autogroup")
_SETTLE_SECONDS = 1.5  # for the last refusals to leave


@dataclass
class Rounds:
    latencies: list[float]
    tally: Tally

    @property
    def p99_ms(self) -> float:
        return Sample.of_calls(self.latencies, 1, []).p99_ms or 0


def main(
    only: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(FLOODS)}.")] = None,
    seconds: Annotated[float, typer.Option(min=0.1, help="Of each round.")] = 10,
    rounds: Annotated[int, typer.Option(min=1)] = 2,
    rate: Annotated[int, typer.Option(min=0, help="The flooder's quota, or 0 for none.")] = 1000,
) -> None:
    """Exits with 1 if a flood takes the other's p99 past three times its quiet value."""
    if unknown := set(only or ()) - set(FLOODS):
        raise typer.BadParameter(f"there is no flood {min(unknown)!r}")
    rows, worst = [], 0.0
    with tempfile.TemporaryDirectory() as path, LocalCluster.create(Path(path)) as cluster:
        url, target = _prepare(cluster, rate)
        for name in only or FLOODS:
            quiet, flooded = Rounds([], Tally()), Rounds([], Tally())
            for _ in range(rounds):
                _round(quiet, url, None, target, seconds)
                _round(flooded, url, name, target, seconds)
            worst = max(worst, ratio := flooded.p99_ms / quiet.p99_ms)
            rates = [count / rounds / seconds for count in vars(flooded.tally).values()]
            figures = [f"{figure:.2f}" for figure in (quiet.p99_ms, flooded.p99_ms, ratio)]
            rows.append([name, *figures, *(f"{each:.0f}" for each in rates)])
    header = ["FLOOD", "QUIET P99 MS", "FLOODED P99 MS", "RATIO", "SERVED/S", "REFUSED/S"]
    print_table(header, rows)
    if worst > MOST_RATIO:
        raise typer.Exit(1)


def _prepare(cluster: LocalCluster, rate: int) -> tuple[str, Target]:
    """Both use the leader, where they are most in each other's way."""
    with Client(cluster.url) as admin:
        calm, loud = admin.create_namespace("calm"), admin.create_namespace("loud")
        admin.create_table("calm.data")
        strong = admin.create_table("loud.strong")
        admin.create_table("loud.eventual", mode="eventual", cache_ttl=0)
        admin.table("loud.strong").put_many({f"key{number}": _VALUE for number in range(1000)})
        admin.set_quota("loud", max_rate=rate or None)
    leader = cluster.nodes[cluster.ids.index(cluster.leader())]
    target = Target(cluster.node_url(leader.id, loud), leader.address, leader.http, loud, strong.id)
    return cluster.node_url(leader.id, calm), target


def _round(into: Rounds, url: str, name: str | None, target: Target, seconds: float) -> None:
    if name is None:
        into.latencies += asyncio.run(_measure(url, seconds))
        return
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_flood, args=(name, target, seconds, theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    into.latencies += asyncio.run(_measure(url, seconds, ours))
    tally = ours.recv()
    into.tally.served += tally.served
    into.tally.refused += tally.refused
    process.join()
    time.sleep(_SETTLE_SECONDS)


def _flood(name: str, target: Target, seconds: float, pipe: Pipe) -> None:
    _give_way()
    pipe.send("loaded")
    pipe.recv()
    pipe.send(asyncio.run(flood(name, target, seconds)))


def _give_way() -> None:
    """The flooder stands for another machine, so its own work should delay nobody."""
    os.nice(_NICEST)
    if _AUTOGROUP.exists():  # Linux then shares the processors by session, whatever a niceness says
        os.setsid()
        _AUTOGROUP.write_text(str(_NICEST))


async def _measure(url: str, seconds: float, flooder: Pipe | None = None) -> Sequence[float]:
    """Puts and gets in turn, on a schedule, so that a stall counts for all that it delays."""
    latencies: list[float] = []
    async with AsyncClient(url) as client, asyncio.TaskGroup() as calls:
        table = client.table("calm.data")

        async def call(number: int) -> None:
            sent_at = time.perf_counter()
            if number % 2:
                await table.put("key", _VALUE)
            elif await table.get("key") != _VALUE:
                raise AssertionError("a get returned the wrong value")
            latencies.append(time.perf_counter() - sent_at)

        await table.put("key", _VALUE)
        if flooder is not None:
            flooder.send("go")
        began = time.perf_counter()
        for number in range(int(seconds * _CALLS_PER_SECOND)):
            await asyncio.sleep(began + number / _CALLS_PER_SECOND - time.perf_counter())
            calls.create_task(call(number))
    return latencies


if __name__ == "__main__":
    typer.run(main)
