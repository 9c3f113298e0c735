import itertools
import json

import pytest

from kvstore_chaos.history import NEVER, Recorder, parse_history, read_history


def test_a_written_history_reads_back_as_it_was_recorded(tmp_path):
    ticks = itertools.count(1000, 10)
    recorder = Recorder(clock=lambda: next(ticks))
    recorder.invoke(0, "write", 7, key="k", node="n1", attempt=2)
    recorder.start_fault("partition", "n1 | n2 n3")
    recorder.info(0, error="timeout")
    recorder.invoke(0, "read", key="k")
    recorder.ok(0, 7, revision=12, node="n2")
    recorder.stop_fault("partition")
    recorder.write(path := tmp_path / "history.jsonl")

    history = read_history(path)
    write, read = history.operations
    assert (write.outcome, write.end, write.error, write.node) == ("info", NEVER, "timeout", "n1")
    assert (read.key, read.result, read.revision, read.node) == ("k", 7, 12, "n2")
    assert [(f.name, f.start_ns, f.end_ns) for f in history.faults] == [("partition", 20, 60)]
    assert history.operations == recorder.history().operations
    assert json.loads(path.read_text().splitlines()[0])["attempt"] == 2


def test_a_process_runs_one_operation_at_a_time():
    recorder = Recorder()
    with pytest.raises(ValueError, match="no operation running"):
        recorder.ok(0)
    recorder.invoke(0, "read")
    with pytest.raises(ValueError, match="already has an operation"):
        recorder.invoke(0, "read")


@pytest.mark.parametrize(
    ("functions", "periods"),
    [
        ("start start stop stop", [("fault", 0, 2)]),
        ("start-a start-b stop-a heal start-a", [("a", 0, 2), ("b", 1, 3), ("a", 4, None)]),
        ("kill kill start start pause resume", [("kill", 0, 2), ("pause", 4, 5)]),
        ("bump-clock", [("bump-clock", 0, 0)]),
    ],
)
def test_nemesis_lines_become_periods(functions, periods):
    history = parse_history("\n".join(f":nemesis :info :{f} nil" for f in functions.split()))
    assert [(fault.name, fault.start, fault.end) for fault in history.faults] == periods


def test_a_composed_nemesis_names_its_parts():
    lines = (f'{{:process :nemesis :type :info :f ["skew" :{f}]}}' for f in ("start", "stop"))
    (fault,) = parse_history("\n".join(lines)).faults
    assert (fault.name, fault.end) == ("skew", 1)
