"""Every mode and read level under one workload and the same faults, side by side."""

from pathlib import Path

from kvstore_chaos.demos.narration import Narrator
from kvstore_chaos.demos.spectrum import trial
from kvstore_chaos.demos.spectrum.measures import COLUMNS, Measures
from kvstore_chaos.demos.spectrum.plot import write_plot


def run(narrator: Narrator, out: Path) -> None:
    narrator.chapter("One workload, on every mode and read level", trial.METHOD)
    measured = []
    for variant in trial.variants():
        recorder = trial.record(variant)
        recorder.write(out / f"{variant.file_name}.jsonl")
        measured.append(Measures.of(variant, recorder.history()))

    narrator.chapter("What each costs, and what it gives up", "")
    header = ["", *(column.heading for column in COLUMNS), "lineariz-\nable"]
    rows = [
        [each.variant.name, *(column.text(each) for column in COLUMNS), each.linearizable]
        for each in measured
    ]
    narrator.table(header, rows)
    narrator.say("")
    for column in COLUMNS:
        narrator.say(f"{column.title}: {column.meaning}")
    write_plot(out / "spectrum.html", measured)
    narrator.say("")
    narrator.detail(f"plot: {out / 'spectrum.html'}")

    narrator.chapter("Each kept its promise", "")
    linearizable = [each for each in measured if each.variant.promise == "linearizable"]
    sessions = [each for each in measured if each.variant.promise in ("linearizable", "session")]
    narrator.claim(
        all(each.linearizable == "yes" for each in linearizable),
        f"The {len(linearizable)} histories that should be linearizable are.",
    )
    narrator.claim(
        not any(each.session_anomalies for each in sessions),
        f"In the {len(sessions)} that promise it, no client missed its own write or went back.",
    )
    narrator.claim(
        any(each.linearizable == "no" for each in measured),
        "The same checker rejects a weaker one, so these faults can tell them apart.",
    )
