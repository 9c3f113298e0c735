"""`kvstore check` as a user runs it, and the histories that its benchmark makes."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import typer
from typer.testing import CliRunner

from kvstore_bench.checker import CASES
from kvstore_bench.histories import generate
from kvstore_chaos import checkers
from kvstore_chaos.commands.check import check

WRITE = "{:process 0 :type :invoke :f :write :value 1}\n{:process 0 :type :ok :f :write :value 1}\n"
READ = "{:process 1 :type :invoke :f :read}\n{:process 1 :type :ok :f :read :value %s}\n"
FILES = {"good": WRITE + READ % 1, "stale": WRITE + READ % "nil", "torn": WRITE + "{:process 1"}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    app = typer.Typer()
    app.command()(check)
    return lambda arguments: CliRunner().invoke(app, arguments.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("good", 0),
        ("good stale", 1),
        ("stale torn good", 2),
        ("missing", 2),
        (".", 2),
        ("good --time-limit 0", 3),
        ("good --consistency serializable", 2),
        ("good --initial {", 2),
        ("good --report good/report.html", 2),
    ],
)
def test_the_exit_code_is_the_worst_of_the_files(run, arguments, code):
    assert run(f"{arguments} --model cas-register").exit_code == code


def test_an_unknown_model_is_refused_with_the_choices(run):
    result = run("good --model queue")
    assert result.exit_code == 2
    assert "cas-register" in result.stderr


def test_a_violation_is_printed_with_its_lines(run):
    assert run("stale --model cas-register").stdout.splitlines()[2:] == [
        "    lines 1-2  process 0  ok  write 1",
        "    lines 3-4  process 1  ok  read → null",
    ]


def test_json_gives_one_line_for_each_file_even_a_malformed_one(run):
    result = run("good stale torn --model cas-register --json")
    good, stale, torn = map(json.loads, result.stdout.splitlines())
    assert (good["file"], good["verdict"]) == ("good", "valid")
    assert [op["line"] for op in stale["violations"][0]["operations"]] == [1, 3]
    assert (torn["verdict"], torn["line"]) == ("unknown", 3)
    assert result.stderr == "torn: line 3: this { is never closed\n"


def test_several_files_get_a_report_each(run, tmp_path):
    run("good stale --model cas-register --report out")
    assert "stale-read" in (tmp_path / "out/2-stale.html").read_text()
    assert "stale-read" not in (tmp_path / "out/1-good.html").read_text()


def test_the_memory_limit_gives_unknown(tmp_path):
    # Forty overlapping writes to twenty registers, then a read that no order explains.
    calls = [[["w", n % 20, n], ["w", (n + 1) % 20, n]] for n in range(40)]
    events = [(n, kind, calls[n]) for kind in ("invoke", "ok") for n in range(40)]
    events += [(0, kind, [["r", 0, "never"]]) for kind in ("invoke", "ok")]
    path = tmp_path / "hard.json"
    path.write_text(json.dumps([{"process": p, "type": t, "value": v} for p, t, v in events]))
    program = "import typer; from kvstore_chaos.commands.check import check; typer.run(check)"
    arguments = [path, "--model", "multi-register", "--memory-limit", "70"]
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True)
    assert result.returncode == 3
    assert b"memory limit of 70 MB" in result.stdout


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_benchmark_histories_have_the_verdict_built_into_them(case):
    history = generate(replace(case, operations=2000)).history()
    assert checkers.check(history, case.model).status == ("invalid" if case.stale_read else "valid")


def test_the_help_names_every_model(run):
    assert all(model in run("--help").stdout for model in checkers.MODELS)
