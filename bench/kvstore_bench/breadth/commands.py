"""Whole `kvstore` processes: starting up, and moving a table or a cluster in and out."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kvstore.launcher import LocalCluster
from kvstore_bench.breadth.features import random_text
from kvstore_bench.systems import BenchError
from kvstore_client import Client
from kvstore_client.limits import MIB

_MOST_KEYS, _MOST_BYTES = 100_000, 32 * MIB


@dataclass(frozen=True)
class Timed:
    command: str
    seconds: float
    detail: str = ""


def _run(*arguments: object) -> tuple[float, bytes]:
    began = time.perf_counter()
    command = [sys.executable, "-m", "kvstore", *map(str, arguments)]
    finished = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    if finished.returncode:
        raise BenchError(f"kvstore {arguments[0]}: {finished.stderr.decode().strip()}")
    return time.perf_counter() - began, finished.stdout


def start_up(cluster: LocalCluster) -> Iterator[Timed]:
    here = "--dir", cluster.directory
    for arguments in (
        ("--help",),
        ("put", "bench.small", "key", "1", *here),
        ("get", "bench.small", "key", *here),
        ("status", *here),
    ):
        yield Timed(arguments[0], sorted(_run(*arguments)[0] for _ in range(3))[1])


def exchange(cluster: LocalCluster, value_bytes: int, scale: float) -> Iterator[Timed]:
    count = max(1, int(scale * min(_MOST_KEYS, _MOST_BYTES // value_bytes)))
    table, file = f"bench.imported{value_bytes}", cluster.directory / "lines.jsonl"
    values = {f"key{number}": random_text(value_bytes) for number in range(count)}
    with file.open("w") as lines:
        for key, value in values.items():
            print(json.dumps({"key": key, "value": value}), file=lines)
    with Client(cluster.url) as client:
        client.create_table(table)
    here, detail = ("--dir", cluster.directory), f"{count:,} values of {value_bytes:,} bytes"
    yield Timed("import", _run("import", table, file, *here)[0], detail)
    for command in "export", "scan":
        seconds, output = _run(command, table, *here)
        given = [(entry["key"], entry["value"]) for entry in map(json.loads, output.splitlines())]
        if given != sorted(values.items()):
            raise BenchError(f"kvstore {command} did not give what was imported")
        yield Timed(command, seconds, detail)


def backup(cluster: LocalCluster, scratch: Path) -> Iterator[Timed]:
    file, restored = scratch / "backup", scratch / "restored"
    seconds, _ = _run("backup", file, "--dir", cluster.directory)
    detail = f"a file of {file.stat().st_size / 1e6:,.1f} MB"
    yield Timed("backup", seconds, detail)
    yield Timed("restore", _run("restore", file, "--dir", restored)[0], f"{detail}, to three nodes")
    shutil.rmtree(restored)
