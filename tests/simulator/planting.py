"""Plants a bug by rewriting one function's source, for the length of one test."""

import functools
import inspect
import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

from kvstore_chaos.faults import FAULTS
from kvstore_chaos.simulator.run import Scenario, simulate
from kvstore_chaos.workloads import WORKLOADS
from tests.simulator.ambushes import AMBUSHES

MOST_SEEDS = 400
# Most bugs show at once, so a glance of one second comes before the whole runs.
RUNS = [(0, 1), *((seed, math.inf) for seed in range(MOST_SEEDS))]


def _verdict(choices, most_seconds):
    return simulate(Scenario.of(*choices), most_seconds).verdict


_verdict_without_bugs = functools.cache(_verdict)  # many bugs are caught by the same run


@dataclass
class Bug:
    name: str
    owner: Any
    function: str
    correct: str
    planted: str
    caught_as: set[str]
    """The violations that rightly describe it. A mere crash of the planted code is not one."""
    workload: str
    faults: str
    """Names from `FAULTS` or `AMBUSHES`, between commas."""
    nodes: int = 3
    mode: str | None = None
    """By default the workload's first."""

    def plant(self, monkeypatch):
        original = getattr(self.owner, self.function)
        source = textwrap.dedent(inspect.getsource(original))
        assert source.count(self.correct) == 1, "the code has changed; plant this bug afresh"
        scope = {}
        exec(source.replace(self.correct, self.planted), original.__globals__, scope)
        monkeypatch.setattr(self.owner, self.function, scope[self.function])

    def hunt(self):
        """The first run that the harness fails for the right reason."""
        faults = tuple(filter(None, self.faults.split(",")))
        mode = self.mode or next(iter(WORKLOADS[self.workload].modes))
        others = Counter()
        for seed, most_seconds in RUNS:
            run = (seed, self.nodes, self.workload, mode, faults), most_seconds
            names = {found.name for found in _verdict(*run).violations}
            if names & self.caught_as:
                return run
            others.update(names)
            assert others.total() < 20, f"it shows only as {dict(others)}"
        raise AssertionError(f"{MOST_SEEDS} seeds did not catch the bug, but found {dict(others)}")

    def check(self, monkeypatch):
        for name in AMBUSHES.keys() & self.faults.split(","):
            monkeypatch.setitem(FAULTS, name, AMBUSHES[name])
        with monkeypatch.context() as patch:
            self.plant(patch)
            run = self.hunt()
        verdict = _verdict_without_bugs(*run)
        assert verdict.valid, f"the seed fails without the bug too: {verdict.reason}"
