import json
import subprocess
import sys

import pytest

from kvstore_bench.rows import require_installed, select
from kvstore_bench.systems import BenchError


def bench(*arguments, **options):
    command = [sys.executable, "-m", "kvstore", "bench", *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_rows_are_chosen_by_name_first_word_or_glob():
    chosen = [row.name for row in select(["failover", "http", "*-256"])]
    assert chosen == ["put-256", "get-256", "http-put", "http-get", "failover"]
    with pytest.raises(BenchError, match="the rows are"):
        select(["put", "putt"])


def test_a_missing_peer_is_named_with_its_install_command(tmp_path):
    finished = bench("http", env={"PATH": str(tmp_path)}, cwd=tmp_path)
    assert finished.returncode == 2
    assert "apt-get install etcd-server" in finished.stderr
    assert "apt-get install wrk" in finished.stderr


def test_a_row_runs_beside_etcd_and_leaves_nothing_behind(tmp_path):
    try:
        require_installed(select(["get-64"]))
    except BenchError as error:
        pytest.skip(str(error))
    finished = bench("get-64", "--seconds=0.1", "--runs=2", "--keys=50", "--json", cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert result["ratio"] == result["ours"]["figure"] / result["peer"]["figure"]
    assert {name: len(runs) for name, runs in result["runs"].items()} == {"kvstore": 2, "etcd": 2}
    assert list(tmp_path.iterdir()) == []
