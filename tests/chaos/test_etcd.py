"""A control: the harness must pass a store that is linearizable, and catch it when it is not."""

import os
import shutil

import pytest
from rich.console import Console

from kvstore_chaos.choices import Choices
from kvstore_chaos.real.campaign import run_round
from kvstore_chaos.real.options import Subject, Via
from kvstore_chaos.real.rounds import plan_rounds

SEED = 76  # it cuts the leader off at once, for two seconds


@pytest.fixture
def partitioned(tmp_path):
    if not shutil.which("etcd"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("etcd is not installed")

    def run(against):
        (round,) = plan_rounds(Choices(faults=("leader",)), SEED, 1, 200, Via.BOTH, against)
        return run_round(round, tmp_path, Console())

    return run


def test_etcd_is_valid_with_its_default_reads(partitioned):
    verdict = partitioned(Subject.ETCD)
    assert verdict.valid, verdict.reason


def test_etcd_is_caught_with_its_serializable_reads(partitioned):
    names = {found.name for found in partitioned(Subject.ETCD_SERIALIZABLE).violations}
    assert names
    assert names <= {"stale-read", "not-linearizable"}
