"""One run, real or simulated: clients work while faults come and go, then all is healed."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from random import Random
from typing import Any

from kvstore_chaos.checkers import Limits, Verdict, combine, require_success
from kvstore_chaos.faults import Fault, Target
from kvstore_chaos.history import History, Recorder
from kvstore_chaos.workloads import Workload
from kvstore_chaos.workloads.base import Process, now

_LAST_PROCESS = 1000


@dataclass(frozen=True)
class Plan:
    faults: list[Fault]
    seconds: float
    """For how long new faults may begin."""
    processes: int
    think_seconds: float
    """The mean pause between one process's steps."""
    longest_fault_seconds: float = 4.0
    longest_calm_seconds: float = 2.0
    warm_up_seconds: float = 0.3
    cool_down_seconds: float = 1.0


async def conduct(workload: Workload, target: Target, plan: Plan, random: Random) -> None:
    """Fills the stage's recorder. Each family of faults draws its schedule from `random` alone."""
    await workload.set_up()
    # Processes tied to a node see what a minority does. The others test failover.
    homes = [*target.nodes, None, None]
    processes = [workload.process(n, homes[n % len(homes)]) for n in range(plan.processes)]
    families: dict[str, list[Fault]] = {}
    for fault in plan.faults:
        families.setdefault(fault.family, []).append(fault)
    working = True

    async def work(process: Process) -> None:
        while working:
            await workload.step(process)
            await asyncio.sleep(workload.random.uniform(0, 2 * plan.think_seconds))

    async def torment() -> None:
        nonlocal working
        await asyncio.sleep(plan.warm_up_seconds)
        recorder, until = workload.stage.recorder, now() + plan.seconds
        lanes = [
            _inflict(faults, target, plan, Random(random.getrandbits(64)), recorder, until)
            for faults in families.values()
        ]
        await _all(asyncio.sleep(plan.seconds), *lanes)
        await asyncio.sleep(plan.cool_down_seconds)
        working = False

    await _all(torment(), *map(work, processes))
    await workload.finish(Process(_LAST_PROCESS, None, workload.stage.admin))


def judge(workload: Workload, history: History, limits: Limits) -> Verdict:
    """The last reads do not count as successes: they would let a run that did nothing pass."""
    during = [
        op
        for op in history.operations
        if isinstance(op.process, int) and op.process < _LAST_PROCESS
    ]
    return combine(workload.check(history, limits), require_success(History(during)))


async def _inflict(
    faults: list[Fault],
    target: Target,
    plan: Plan,
    random: Random,
    recorder: Recorder,
    until: float,
) -> None:
    while True:
        fault, details = random.choice(faults), Random(random.getrandbits(64))
        # Mostly short, since much happens at a fault's edges, but some outlast an election.
        seconds = plan.longest_fault_seconds * random.random() ** 2
        await asyncio.sleep(
            min(random.uniform(0, plan.longest_calm_seconds), max(until - now(), 0))
        )
        if now() >= until:
            return
        line = recorder.start_fault(fault.name)
        async with fault.inject(target, details) as description:
            line["value"] = description
            await asyncio.sleep(seconds)
        recorder.stop_fault(fault.name)


async def _all(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Like a task group, but it cancels in order, so that a failing seed replays exactly."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
