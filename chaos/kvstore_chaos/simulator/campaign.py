"""Many seeds across the cores, or one in detail. Both return the command's exit code."""

import logging
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import track

from kvstore_chaos.checkers import Verdict, combine, explain
from kvstore_chaos.checkers.verdict import Status
from kvstore_chaos.choices import Choices as SharedChoices
from kvstore_chaos.report import write_report
from kvstore_chaos.simulator.machine import Machine
from kvstore_chaos.simulator.run import Scenario, simulate


class Choices(SharedChoices):
    def scenario(self, seed: int) -> Scenario:
        return Scenario.of(seed, **asdict(self))

    def command(self, seed: int) -> str:
        return f"kvstore sim --seed {seed}{self.options()}"


@dataclass(frozen=True)
class _Summary:
    scenario: Scenario
    status: Status
    reason: str
    tallies: Counter[str]


def _summarize(scenario: Scenario) -> _Summary:
    result = simulate(scenario)
    events = result.recorder.events
    tallies = Counter(
        operations=sum(event["type"] == "invoke" for event in events),
        faults=sum(event["f"].startswith("start-") for event in events),
        elections=result.terms,
        seconds=round(result.seconds),
    )
    return _Summary(scenario, result.verdict.status, result.verdict.reason, tallies)


def sweep(seeds: range, choices: Choices, jobs: int | None) -> int:
    started = time.monotonic()
    tallies: Counter[str] = Counter()
    workloads: Counter[str] = Counter()
    statuses: Counter[Status] = Counter()
    jobs = min(jobs or os.cpu_count() or 1, len(seeds))
    console = Console(stderr=True)
    with multiprocessing.Pool(jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        summaries = pool.imap(_summarize, map(choices.scenario, seeds))
        quiet = not (console.is_terminal and sys.stdout.isatty())
        for summary in track(summaries, "Simulating", len(seeds), console=console, disable=quiet):
            scenario = summary.scenario
            tallies += summary.tallies
            workloads[scenario.workload] += 1
            statuses[summary.status] += 1
            if summary.status != "valid":
                print(f"{_describe(scenario)}\n  {summary.reason.strip().splitlines()[-1]}")
                print(f"  replay: {choices.command(scenario.seed)}", flush=True)
    print(", ".join(f"{name} {count}" for name, count in sorted(workloads.items())))
    print(
        f"{tallies['operations']:,} operations, {tallies['faults']:,} faults and "
        f"{tallies['elections']:,} elections in {tallies['seconds']:,} simulated seconds "
        f"({time.monotonic() - started:.0f} real)"
    )
    print(
        f"{len(seeds)} seeds: {statuses['valid']} valid, {statuses['invalid']} invalid, "
        f"{statuses['unknown']} unknown"
    )
    return combine(*(Verdict(status, "") for status in statuses)).exit_code


class _NodeLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(Machine.current, record.getMessage())


def replay(seed: int, choices: Choices, out: Path | None, verbose: bool) -> int:
    if verbose:
        logger = logging.getLogger("kvstore")
        logger.setLevel(logging.INFO)
        logger.addHandler(_NodeLog())
    scenario = choices.scenario(seed)
    print(_describe(scenario))
    result = simulate(scenario)
    history, verdict = result.recorder.history(), result.verdict
    print(
        f"{len(history.operations):,} operations and {result.events:,} events in "
        f"{result.seconds:.1f} simulated seconds; fingerprint {result.fingerprint}"
    )
    print(f"{verdict.status}: {explain(verdict, history)}")
    if out is not None:
        about = {"replay": choices.command(seed), **asdict(scenario)}
        write_report(out / "report.html", history, verdict, title=f"Seed {seed}", about=about)
        result.recorder.write(out / "history.jsonl")
        print(f"report: {out / 'report.html'}")
    if verdict.exit_code:
        print(f"replay: {choices.command(seed)}")
    return verdict.exit_code


def _describe(scenario: Scenario) -> str:
    return (
        f"seed {scenario.seed}: {scenario.workload} on {scenario.nodes} node(s), {scenario.mode}, "
        f"under {', '.join(scenario.faults) or 'no fault'}"
    )
