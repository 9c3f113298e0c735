"""Times the whole `kvstore check` process. `python -m kvstore_bench.checker` prints the table."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

from kvstore_bench.histories import Case, Lists, Registers, generate
from kvstore_bench.report import print_table

_PLAIN, _WITH_CAS = ("read", "write"), ("read", "write", "cas")
CASES = (
    Case("100,000 operations, one key, unique writes", lambda: Registers(_PLAIN), 100_000),
    Case(
        "20,000, 1% of writes timed out, a late stale read",
        lambda: Registers(_PLAIN),
        20_000,
        timeouts=0.01,
        stale_read=True,
    ),
    Case(
        "5,000 with cas, 5 repeating values, 0.3% timed out, a late stale read",
        lambda: Registers(_WITH_CAS, values=5),
        5_000,
        timeouts=0.003,
        stale_read=True,
    ),
    Case(
        "20,000 with cas, unique values, 1% timed out",
        lambda: Registers(_WITH_CAS),
        20_000,
        timeouts=0.01,
    ),
    Case("500,000 over 500 keys, 64 clients", lambda: Registers(_PLAIN, 500), 500_000, 64),
    Case("100,000 list-append transactions", Lists, 100_000, timeouts=0.01, model="list-append"),
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float


def measure(case: Case, runs: int = 3) -> Cost:
    """The medians. Raises if a verdict is not the one built in."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.jsonl")
        # In a process of its own: a child's peak memory starts from its parent's.
        writer = get_context("fork").Process(target=lambda: generate(case).write(path))
        writer.start()
        writer.join()
        if writer.exitcode:
            raise RuntimeError(f"{case.name}: the history could not be written")
        samples = [_time_check(case, path) for _ in range(runs)]
    return Cost(*map(statistics.median, zip(*samples, strict=True)))


def _expected(case: Case) -> str:
    return "invalid" if case.stale_read else "valid"


def _time_check(case: Case, path: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    kvstore = Path(sys.executable).with_name("kvstore")
    command = [str(kvstore), "check", str(path), "--model", case.model, "--json"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if not output or json.loads(output)["verdict"] != _expected(case):
        raise RuntimeError(f"{case.name}: expected {_expected(case)}, got {output[:300]!r}")
    peak_mb = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return seconds, usage.ru_utime + usage.ru_stime, peak_mb


def _line(case: Case) -> list[str]:
    cost = measure(case)
    times = f"{cost.seconds:.2f} s", f"{cost.cpu_seconds:.2f} s"
    return [case.name, _expected(case), *times, f"{cost.peak_mb:.0f} MB"]


if __name__ == "__main__":
    print_table(["History", "Verdict", "Wall", "CPU", "Memory"], map(_line, CASES), range(2, 5))
