import asyncio
import errno
import functools
import os
import subprocess
import sys

import pytest

from kvstore.replication.strong.reads import ReadRounds
from kvstore_chaos.simulator import campaign
from kvstore_chaos.simulator.run import Scenario, simulate
from kvstore_chaos.workloads import WORKLOADS
from kvstore_chaos.workloads.register import Register
from tests.simulator.story import Story

SEEDS = range(30)
UNPICKED = sorted(WORKLOADS.keys() - {Scenario.of(seed).workload for seed in SEEDS})


@functools.cache
def outcome(seed):
    result = simulate(Scenario.of(seed))
    return result.verdict, result.fingerprint


@pytest.mark.parametrize("seed", SEEDS)
def test_a_seed_passes(seed):
    verdict, _ = outcome(seed)
    assert verdict.valid, verdict.reason


@pytest.mark.parametrize("workload", UNPICKED)
def test_a_workload_that_none_of_those_seeds_picks_passes(workload):
    verdict = simulate(Scenario.of(0, workload=workload)).verdict
    assert verdict.valid, verdict.reason


def test_a_seed_replays_identically_in_another_process():
    seeds = range(4)
    script = (
        "from kvstore_chaos.simulator.run import Scenario, simulate\n"
        f"for seed in reversed({seeds}): print(simulate(Scenario.of(seed)).fingerprint)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    elsewhere = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    here = [outcome(seed)[1] for seed in reversed(seeds)]
    assert elsewhere.split() == here
    assert len(set(here)) == len(here)


def test_a_failure_prints_the_command_that_replays_it(monkeypatch, capsys, tmp_path):
    def crash(self):
        raise ZeroDivisionError("planted")

    monkeypatch.setattr(ReadRounds, "open", crash)
    choices = campaign.Choices.parse(3, None, "register", "kill")
    assert campaign.replay(7, choices, tmp_path, verbose=False) == 1
    output = capsys.readouterr().out
    assert "ZeroDivisionError: planted" in output
    assert "kvstore sim --seed 7 --nodes 3 --workload register --faults kill" in output
    assert (tmp_path / "report.html").exists()


def test_an_os_error_that_no_fault_injected_fails_the_seed(monkeypatch):
    def crash_once(self):
        monkeypatch.undo()  # so that a restart would hide it
        raise OSError(errno.EIO, "planted")

    monkeypatch.setattr(ReadRounds, "open", crash_once)
    verdict = simulate(Scenario.of(0, 1, "register", "strong", ())).verdict
    assert verdict.status == "invalid" and "OSError: [Errno 5] planted" in verdict.reason


@pytest.mark.parametrize("state", ["full", "failing"])
def test_an_injected_error_of_the_disk_restarts_the_node(state):
    story = Story(1).with_tables()
    machine = story.machines["n1"]
    machine.disk.state = state
    story.begin(story.strong.put("large", bytes(100_000)))
    story.until(lambda: machine.life > 0)
    machine.disk.state = "sound"
    story.do(story.strong.put("key", 1))


@pytest.mark.parametrize("collected", [False, True])
def test_a_crash_in_a_task_that_nobody_awaits_fails_the_seed(monkeypatch, collected):
    tasks = []

    async def crash():
        raise ZeroDivisionError("planted")

    async def step(self, process):
        tasks.append(asyncio.create_task(crash()))
        if collected:
            tasks.clear()

    monkeypatch.setattr(Register, "step", step)
    verdict = simulate(Scenario.of(0, 1, "register", "strong", ())).verdict
    assert "ZeroDivisionError: planted" in verdict.reason


def test_quorums_of_one_are_caught_and_the_replay_command_sets_them_too(capsys):
    choices = campaign.Choices.parse(3, "quorum", "register", "majority", ["r=1", "w=1"])
    assert any(campaign.replay(seed, choices, None, verbose=False) == 1 for seed in range(10))
    output = capsys.readouterr().out
    assert "invalid: stale-read" in output or "invalid: not-linearizable" in output
    assert "--faults majority --set r=1 --set w=1" in output


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ((None, None, "regster", None), "no workload 'regster'"),
        ((None, None, None, "kill,flood"), "no fault 'flood'"),
        ((None, "eventual", "counter-of-sheep", None), "no workload"),
        ((None, "eventual", "register", None), "mode 'eventual'"),
    ],
)
def test_a_bad_choice_is_named(choices, cause):
    with pytest.raises(ValueError, match=cause):
        campaign.Choices.parse(*choices)
