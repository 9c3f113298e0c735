"""A control: the harness must pass a store that is linearizable, and catch it when it is not."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.console import Console

from kvstore_chaos.checkers import check
from kvstore_chaos.choices import Choices
from kvstore_chaos.history import History, Recorder
from kvstore_chaos.real.campaign import run_round
from kvstore_chaos.real.options import Subject, Via
from kvstore_chaos.real.rounds import plan_rounds

SEED = 272  # it cuts the leader off at once, for well over an election's time


def test_partitioned_etcd_is_valid_by_default_and_caught_with_serializable_reads(tmp_path):
    if not shutil.which("etcd"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("etcd is not installed")

    def run(against):
        (round,) = plan_rounds(Choices(faults=("leader",)), SEED, 1, 200, Via.BOTH, against)
        return run_round(round, tmp_path / against, Console())

    with ThreadPoolExecutor() as pool:
        default, serializable = pool.map(run, [Subject.ETCD, Subject.ETCD_SERIALIZABLE])
    assert default.valid, default.reason
    assert serializable.status == "invalid"

    # A follower can lag without any fault, so see that the cut-off member's reads are enough.
    recorder = Recorder()
    with open(tmp_path / Subject.ETCD_SERIALIZABLE / "history.jsonl") as lines:
        recorder.events += map(json.loads, lines)
    history = recorder.history()
    (cut,) = history.faults
    alone = cut.detail.split()[0]
    evidence = [
        op
        for op in history.operations
        if op.f != "read" or (op.node == alone and cut.start < op.start < cut.end)
    ]
    assert check(History(evidence), "cas-register").status == "invalid"
