"""Runs the rounds, keeps what each leaves behind, and gives the command's exit code."""

import asyncio
import shutil
import tarfile
import tempfile
from collections import Counter
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rich.console import Console

from kvstore.launcher import LaunchError
from kvstore_chaos.checkers import Limits, Verdict, Violation, combine, explain
from kvstore_chaos.experiment import judge
from kvstore_chaos.history import Recorder
from kvstore_chaos.real.etcd.trial import EtcdTrial
from kvstore_chaos.real.options import Subject
from kvstore_chaos.real.progress import Commentary
from kvstore_chaos.real.rounds import Round
from kvstore_chaos.real.trial import KvstoreTrial
from kvstore_chaos.report import write_report
from kvstore_chaos.workloads import Workload

T = TypeVar("T")

_CHECK_SECONDS = 300
_CHECK_MEMORY_MB = 2000


class Trial(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...

    async def run(self, recorder: Recorder) -> tuple[Workload, list[Violation]]:
        """The workload that can judge the history, and what went wrong outside the history."""


def run_rounds(rounds: list[Round], out: Path) -> int:
    console, verdicts = Console(highlight=False), []
    for round in rounds:
        folder = out / f"{round.workload}-{round.mode}" if len(rounds) > 1 else out
        verdicts.append(run_round(round, folder, console))
    counts = Counter(verdict.status for verdict in verdicts)
    console.out(
        f"{len(rounds)} round(s): {counts['valid']} valid, {counts['invalid']} invalid, "
        f"{counts['unknown']} unknown"
    )
    for round, verdict in zip(rounds, verdicts, strict=True):
        if not verdict.valid:
            console.out(f"replay: {round.command}")
    return combine(*verdicts).exit_code


def run_round(round: Round, out: Path, console: Console) -> Verdict:
    console.out(
        f"seed {round.seed}: {round.workload}, {round.mode}, on {round.nodes} {round.against} "
        f"node(s) for {round.seconds:g} s"
    )
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="kvstore-chaos-") as name:
        directory = Path(name)
        kind = KvstoreTrial if round.against is Subject.KVSTORE else EtcdTrial
        trial: Trial = kind(round, directory)
        recorder = Recorder()
        commentary = Commentary(recorder, console)
        try:
            trial.start()
            workload, found = _run_interruptibly(_narrated(trial, recorder, commentary, round))
        except LaunchError as error:
            console.out(f"unknown: the cluster did not start: {error}\n")
            return Verdict("unknown", str(error))
        finally:
            try:
                trial.stop()
            finally:
                recorder.write(out / "history.jsonl")
                for log in directory.glob("*.log"):
                    shutil.copy(log, out)
        history, limits = recorder.history(), Limits(_CHECK_SECONDS, _CHECK_MEMORY_MB)
        verdict = judge(workload, history, limits)
        # A run cut short lacks its last reads, so what cut it short is named first.
        verdict = combine(Verdict.of(found, ""), verdict) if found else verdict
        if not verdict.valid:
            with tarfile.open(out / "data.tar.gz", "w:gz") as archive:
                for data in filter(Path.is_dir, directory.iterdir()):
                    archive.add(data, data.name)
    about = {"replay": round.command, "faults": ", ".join(round.faults) or "none"}
    title = f"{round.workload}, {round.mode}, on {round.against}"
    write_report(out / "report.html", history, verdict, title=title, about=about)
    console.out(f"{commentary.tally}\n{verdict.status}: {explain(verdict, history)}")
    console.out(f"report: {out / 'report.html'}\n")
    return verdict


async def _narrated(
    trial: Trial, recorder: Recorder, commentary: Commentary, round: Round
) -> tuple[Workload, list[Violation]]:
    following = asyncio.create_task(commentary.follow(round.seconds))
    try:
        return await trial.run(recorder)
    finally:
        following.cancel()
        await asyncio.wait([following])


def _run_interruptibly(coroutine: Coroutine[Any, Any, T]) -> T:
    """The loop has a thread of its own, so an interrupt cancels it and never lands inside it."""
    with (
        asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner,
        ThreadPoolExecutor(1) as pool,
    ):
        loop = runner.get_loop()
        task = loop.create_task(coroutine)
        try:
            return pool.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
