"""Results as a table, or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table

from kvstore_bench.results import Result, Sample

_WIDTH_OFF_TERMINAL = 120


def as_json(result: Result) -> str:
    return json.dumps(asdict(result) | {"ratio": result.ratio, "shortfalls": result.shortfalls})


def print_table(results: Sequence[Result]) -> None:
    table = Table("Row", "System", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for heading in "Result", "p50 ms", "p99 ms", "Ratio", "Target":
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Verdict")
    faults = []
    for result in results:
        ratio = "" if result.ratio is None else f"{result.ratio:.2f}x"
        target = verdict = ""
        if result.target is not None:
            target = f"{result.target:.3g}{'x' if result.peer else ' s'}"
            verdict = f"missed: {', '.join(result.shortfalls)}" if result.shortfalls else "met"
        table.add_row(result.row, "kvstore", *_cells(result, result.ours), ratio, target, verdict)
        if result.peer is not None:
            table.add_row("", result.peer_name, *_cells(result, result.peer))
        for name, sample in ("kvstore", result.ours), (result.peer_name, result.peer):
            if sample and sample.errors:
                faults.append(f"{result.row}, {name}: {sample.errors} errors: {sample.first_error}")
            if sample and sample.elections:
                faults.append(f"{result.row}, {name}: {sample.elections} elections under load")
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_OFF_TERMINAL
    console.print(table, *faults, sep="\n")


def _cells(result: Result, sample: Sample) -> list[str]:
    figure = f"{sample.figure:,.0f}/s" if result.unit == "/s" else f"{sample.figure:.3f} s"
    return [figure, *("" if ms is None else f"{ms:.2f}" for ms in (sample.p50_ms, sample.p99_ms))]
