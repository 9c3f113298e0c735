"""The HTTP workload, under wrk.

wrk cannot pair a response with its request, so a read must return one of the stored values.
"""

import math
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kvstore_bench.load import Dataset, Workload
from kvstore_bench.results import Sample
from kvstore_bench.systems import CALL_SECONDS, BenchError, HttpPlan, Operation, System

_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Wrk(Workload):
    operation: Operation
    connections: int

    def missing(self) -> list[str]:
        return [] if shutil.which("wrk") else ["wrk (sudo apt-get install wrk)"]

    async def run(self, system: System, data: Dataset, seconds: float) -> Sample:
        node = system.leader().node
        if self.operation == "put":
            data.renew()
        sample = self.drive(system.http_plan(node, self.operation, data.values), seconds)
        async with system.connect(node) as connection:
            # A short run may not reach every key, so this shows only that the puts took effect.
            if any(await data.read_back(connection, data.keys)):
                return sample
        return sample.with_error("no value was read back")

    def drive(self, plan: HttpPlan, seconds: float) -> Sample:
        # In files, because the requests hold a token.
        with tempfile.TemporaryDirectory() as folder:
            files = {
                Path(folder, "requests"): plan.requests,
                Path(folder, "answers"): plan.expected,
            }
            for path, records in files.items():
                path.write_bytes(b"".join(b"%d\n%b" % (len(each), each) for each in records))
            command = ["wrk", "-t1", f"-c{self.connections}", f"-d{math.ceil(seconds)}s"]
            command += [f"--timeout={CALL_SECONDS}s", f"--script={_SCRIPT}"]
            command += [f"http://{plan.address}", "--", *map(str, files), plan.pattern]
            finished = subprocess.run(command, capture_output=True, text=True)
        _, found, report = finished.stdout.partition("RESULT ")
        if not found:
            raise BenchError(f"wrk failed: {(finished.stderr or finished.stdout).strip()}")
        *numbers, first_wrong = report.split(" ", 6)
        answered, microseconds, p50, p99, wrong, broken = map(int, numbers)
        cause = first_wrong.strip() or ("a connection failed or timed out" if broken else None)
        rate = (answered - wrong) / microseconds * 1e6
        return Sample(rate, p50 / 1000, p99 / 1000, wrong + broken, cause)
