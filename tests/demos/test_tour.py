import re
import signal

import pytest

from kvstore.cli.exits import Failure
from kvstore.launcher import Network
from kvstore_chaos.checkers import check
from kvstore_chaos.demos import tour
from kvstore_chaos.demos.narration import Narrator
from kvstore_chaos.history import read_history
from tests.cli.commands import is_alive, kvstore, launch


def node_pids(output):
    pids = re.findall(r"pid (\d+)", output)
    assert len(pids) == 3
    return pids


def test_the_tour_writes_histories_that_bear_out_its_claims(tmp_path):
    output = kvstore("demo", "--out", tmp_path).stdout.decode()
    assert "stale-read" in output and str(tmp_path / "strong.html") in output
    assert not any(map(is_alive, node_pids(output)))
    strong, eventual = (read_history(tmp_path / f"{mode}.jsonl") for mode in ("strong", "eventual"))
    assert any(operation.outcome == "fail" for operation in strong.operations)
    assert check(strong, "cas-register").status == "valid"
    assert check(eventual, "cas-register").status == "invalid"
    assert check(eventual, "eventual").status == "valid"
    assert len(list(tmp_path.glob("*.html"))) == 3


def test_interrupting_the_tour_leaves_no_process(tmp_path):
    with launch("demo", "--out", tmp_path) as demo:
        output = ""
        for line in demo.stdout:
            output += line
            if "network is cut" in line:
                demo.send_signal(signal.SIGINT)
        assert (demo.wait(60), demo.stderr.read()) == (130, "")
    assert not any(map(is_alive, node_pids(output)))


def test_the_tour_fails_if_the_cut_does_not_happen(make_cluster, tmp_path, monkeypatch):
    cluster = make_cluster(chaos=True)
    monkeypatch.setattr(Network, "partition", lambda *_: None)
    monkeypatch.setattr(tour, "_TRAFFIC_SECONDS", 0)
    patient = tour.holds_within
    monkeypatch.setattr(
        tour,
        "holds_within",
        lambda seconds, condition: patient(
            0 if condition.__name__ == "stepped_down" else seconds, condition
        ),
    )
    with pytest.raises(Failure, match="stepped down"):
        tour.run(cluster, Narrator(), tmp_path)
    assert (tmp_path / "strong.jsonl").exists()
