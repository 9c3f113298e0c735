"""From a seed to a verdict. The seed picks the cluster, the workload and the faults."""

import functools
import hashlib
import logging
import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any

import msgspec

from kvstore.replication.registry import installed_modes
from kvstore.settings import Tuning
from kvstore_chaos.checkers import Limits, Verdict, Violation, combine
from kvstore_chaos.experiment import Plan, conduct, judge
from kvstore_chaos.faults import FAULTS
from kvstore_chaos.history import Recorder
from kvstore_chaos.simulator.cluster import SimulatedCluster
from kvstore_chaos.simulator.invariants import Broken, difference_between
from kvstore_chaos.simulator.loop import Stuck, VirtualLoop
from kvstore_chaos.workloads import WORKLOADS, Stage, Workload
from kvstore_chaos.workloads.base import check_table_settings, within
from kvstore_client import KVStoreError, OutcomeUnknown, Unavailable

_RECOVERY_SECONDS = 30.0
_LONGEST_RUN_SECONDS = 300.0
_MOST_SEARCH_STEPS = 50_000_000


@dataclass(frozen=True)
class Scenario:
    """What a seed chose, unless the caller did."""

    seed: int
    nodes: int
    workload: str
    mode: str
    faults: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    """The table's, such as a quorum table's `r` and `w`."""

    @classmethod
    def of(
        cls,
        seed: int,
        nodes: int | None = None,
        workload: str | None = None,
        mode: str | None = None,
        faults: tuple[str, ...] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> "Scenario":
        if settings:
            check_table_settings(mode, settings)
        random = Random(f"scenario {seed}")
        some_nodes = random.choice((1, 3, 3, 3, 3, 3, 5, 5))
        # Runs with few kinds of fault get further, and runs with many find what needs two.
        share = random.choice((0.15, 0.3, 0.6))
        some_faults = tuple(name for name in FAULTS if random.random() < share)
        if random.random() < 2 / 3:  # changes of members make a run several times as long
            some_faults = tuple(name for name in some_faults if FAULTS[name].family != "members")
        some_faults = some_faults or ("blackout",)
        names = [workload] if workload else list(WORKLOADS)
        modes = [each for name in names for each in WORKLOADS[name].modes]
        # Halfway between giving each mode and each workload the same share.
        mode = mode or random.choice(random.choice((modes, list(dict.fromkeys(modes)))))
        fitting = [name for name in names if mode in WORKLOADS[name].modes]
        if not fitting:
            raise ValueError(f"no workload {workload or 'runs'} on tables of mode {mode!r}")
        faults = some_faults if faults is None else faults
        return cls(seed, nodes or some_nodes, random.choice(fitting), mode, faults, settings or {})


@dataclass(frozen=True)
class Result:
    scenario: Scenario
    verdict: Verdict
    recorder: Recorder
    seconds: float
    """Simulated ones."""
    events: int
    terms: int

    @property
    def fingerprint(self) -> str:
        """Equal for two runs that went the same way, down to the nanosecond."""
        story = msgspec.json.encode([self.recorder.events, self.events, self.seconds])
        return hashlib.sha256(story).hexdigest()[:16]


def simulate(scenario: Scenario, most_seconds: float = math.inf) -> Result:
    """`most_seconds` cuts short the time in which faults may begin."""
    random, loop = Random(f"run {scenario.seed}"), VirtualLoop()
    cluster = SimulatedCluster(loop, random, scenario.nodes, installed_modes(), _tuning(random))
    recorder = Recorder(lambda: round(loop.now * 1e9))
    connect = functools.partial(cluster.client, timeout=random.choice((0.5, 2.0, 5.0)))
    admin = cluster.client(timeout=_RECOVERY_SECONDS)
    stage = Stage(scenario.mode, cluster.nodes, Random(random.random()), recorder, admin, connect)
    stage.table_settings = scenario.settings
    workload = WORKLOADS[scenario.workload](stage)
    plan = Plan(
        [FAULTS[name] for name in scenario.faults],
        seconds=min(random.choice((3, 5, 8)), most_seconds),
        processes=scenario.nodes + 2,
        think_seconds=random.choice((0.03, 0.08, 0.15)),
        longest_calm_seconds=random.choice((0.5, 2.0)),
    )
    try:
        with quiet_nodes():
            difference = loop.run(_run(workload, cluster, plan, random), _LONGEST_RUN_SECONDS)
        raise_unheeded(loop)
        verdict = judge(workload, recorder.history(), Limits(steps=_MOST_SEARCH_STEPS))
        if difference is not None:
            verdict = combine(verdict, _failure("replicas-differ", difference))
    except Broken as broken:
        verdict = _failure(broken.name, str(broken))
    except (Stuck, Unavailable, OutcomeUnknown) as error:
        verdict = _failure("no-progress", f"The healed cluster made no progress: {error}")
    except Exception:
        verdict = _failure("crash", traceback.format_exc())
    finally:
        loop.close()
    terms = len(cluster.invariants.leaders)
    return Result(scenario, verdict, recorder, loop.now, loop.events_run, terms)


async def _run(
    workload: Workload, cluster: SimulatedCluster, plan: Plan, random: Random
) -> str | None:
    """Returns how the healed replicas still differ, if they do."""
    await conduct(workload, cluster, plan, random)
    cluster.reveal_damage()
    await workload.stage.admin.create_namespace("healed")

    def difference() -> str | None:
        running = cluster.running()
        return (
            difference_between(running) if len(running) == len(cluster.nodes) else "A node is down."
        )

    async def equal() -> bool:
        return difference() is None

    await within(_RECOVERY_SECONDS, equal)
    return difference()


def raise_unheeded(loop: VirtualLoop) -> None:
    """A background task may meet a failure of the cluster, but it may not crash."""
    for error in loop.unheeded_errors():
        if not isinstance(error, KVStoreError):
            raise error


def _tuning(random: Random) -> Tuning:
    return Tuning(
        segment_bytes=random.choice((512, 2048, 16384)),
        checkpoint_bytes=random.choice((500, 4000, 30_000)),
        retention_bytes=random.choice((1000, 5000, 100_000)),
        message_bytes=random.choice((1, 600, 20_000)),
        window_bytes=random.choice((1000, 100_000)),
        queue_bytes=random.choice((5000, 1_000_000)),
        cache_bytes=random.choice((1000, 1_000_000)),
        history_bytes=random.choice((3000, 1_000_000)),
        write_back_rows=random.choice((1, 5, 1000)),
        compare_seconds=random.choice((0.3, 1.5)),
        compare_rows=random.choice((8, 128)),
    )


def _failure(name: str, message: str) -> Verdict:
    return Verdict.of([Violation(name, message, ())], "")


@contextmanager
def quiet_nodes() -> Iterator[None]:
    """Nodes warn of every fault. Set the `kvstore` logger's level beforehand to hear them."""
    logger = logging.getLogger("kvstore")
    level = logger.level
    logger.setLevel(level or logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
