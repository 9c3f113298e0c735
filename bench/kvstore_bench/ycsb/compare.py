"""Runs Locust on each variant of table and each mix, at each round trip between the nodes."""

import os
import subprocess
import sys
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import msgspec

from kvstore.launcher import LocalCluster
from kvstore_bench.systems import NODES, BenchError
from kvstore_bench.ycsb import mixes
from kvstore_bench.ycsb.latencies import Latencies
from kvstore_client import Client

KEYS = 1000
USERS, THINK_SECONDS = 32, 0.02
# Each has time for a quorum write, two round trips, before its next request is due.
PACED_USERS, PACED_RATE = 200, 2.5
WARM_UP_SECONDS = 0.5

_GRACE_SECONDS = 30


class Cell(msgspec.Struct):
    round_trip_ms: float
    mix: str
    fixed_rate: bool
    variant: str
    latencies: Latencies

    @property
    def load(self) -> str:
        return f"{self.mix}, fixed rate" if self.fixed_rate else self.mix


@dataclass(frozen=True)
class Plan:
    round_trips_ms: Sequence[float]
    mixes: Sequence[str]
    variants: Sequence[str]
    seconds: int

    def run(self, directory: Path) -> Generator[Cell, None, None]:
        """The first mix is also run at a fixed rate."""
        loads = [*((mix, False) for mix in self.mixes), (self.mixes[0], True)]
        with LocalCluster.create(directory / "cluster", NODES, chaos=True) as cluster:
            with Client(cluster.node_url(cluster.leader())) as client:
                for variant in self.variants:
                    mixes.load(client, variant, KEYS)
            for round_trip_ms in self.round_trips_ms:
                cluster.network.delay(round_trip_ms)
                for mix, fixed_rate in loads:
                    for variant in self.variants:
                        cell = Cell(round_trip_ms, mix, fixed_rate, variant, {})
                        url = cluster.node_url(cluster.leader())
                        cell.latencies = self._locust(cell, url, directory / "latencies.json")
                        yield cell

    def _locust(self, cell: Cell, url: str, output: Path) -> Latencies:
        users = PACED_USERS if cell.fixed_rate else USERS
        options = {
            "locustfile": resources.files("kvstore_bench") / "locustfiles/python_client.py",
            "users": users,
            "spawn-rate": users,
            "run-time": self.seconds,
            "stop-timeout": _GRACE_SECONDS,  # or the slowest requests would be the ones left out
            "loglevel": "ERROR",
            "mix": cell.mix,
            "variant": cell.variant,
            "keys": KEYS,
            "rate": PACED_RATE if cell.fixed_rate else 0,
            "think": THINK_SECONDS,
            "warm-up": WARM_UP_SECONDS,
            "latencies": output,
        }
        command = [sys.executable, "-m", "locust", "--headless", "--only-summary", "--loaded"]
        output.unlink(missing_ok=True)
        finished = subprocess.run(
            command + [f"--{name}={value}" for name, value in options.items()],
            env=os.environ | {"KVSTORE_URL": url},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=self.seconds + 4 * _GRACE_SECONDS,
        )
        data = output.read_bytes() if output.exists() else b"{}"
        if not (latencies := msgspec.json.decode(data, type=Latencies)):
            raise BenchError(f"Locust measured nothing: {finished.stderr[-2000:]}")
        # Failed requests are reported with the figures. Any other failure would go unseen.
        if finished.returncode and not any(each.errors for each in latencies.values()):
            raise BenchError(f"Locust failed: {finished.stderr[-2000:]}")
        return latencies
