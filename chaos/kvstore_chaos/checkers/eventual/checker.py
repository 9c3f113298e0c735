"""Runs every check of an eventual table over every key."""

from typing import Any

from kvstore_chaos.checkers.eventual.convergence import convergence_violations, final_reads
from kvstore_chaos.checkers.eventual.sessions import session_violations
from kvstore_chaos.checkers.eventual.staleness import Calm, Lag, lags, too_stale
from kvstore_chaos.checkers.eventual.versions import Versions
from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History
from kvstore_chaos.history.operations import by_key
from kvstore_chaos.history.values import freeze, show


def check_eventual(
    history: History,
    limits: Limits,
    *,
    staleness: float | None = None,
    settle: float = 0.0,
    sessions: bool = True,
) -> Verdict:
    """Gives the first violation of each kind. Staleness is measured even without a bound."""
    nodes = {freeze(op.node) for op in history.operations if op.f == "final-read"}
    timed = staleness is not None or any(op.start_ns is not None for op in history.operations)
    calm = Calm(history.faults, settle) if timed else None
    found: list[Violation] = []
    all_lags: list[Lag] = []
    unsettled = []

    for key, operations in by_key(history.operations).items():
        limits.enforce()
        versions = Versions(operations)
        found += [*versions.violations, *convergence_violations(versions)]
        if sessions:
            found += session_violations(versions)
        for lag in lags(versions, calm) if calm else ():
            all_lags.append(lag)
            if staleness is not None and (lag.calm_seconds or 0) > staleness:
                found.append(too_stale(versions, lag, staleness))
        if versions.changes and (not nodes or final_reads(versions).keys() != nodes):
            unsettled.append(key)

    facts = _staleness_facts(all_lags) if timed else {}
    if unsettled and not found:
        reason = f"Key {show(unsettled[0])} lacks a final-read on every node after its last change."
        return Verdict("unknown", reason, (), facts)
    return Verdict.of(first_of_each(found), "The replicas converged and lost nothing.", **facts)


def _staleness_facts(all_lags: list[Lag]) -> dict[str, Any]:
    judged = sorted(lag.calm_seconds for lag in all_lags if lag.calm_seconds is not None)
    return {
        "reads": len(all_lags),
        "stale_reads": sum(lag.missed is not None for lag in all_lags),
        "calm_reads": len(judged),
        "calm_staleness_p99_s": judged[len(judged) * 99 // 100] if judged else None,
        "calm_staleness_max_s": judged[-1] if judged else None,
        "staleness_max_s": max((lag.seconds for lag in all_lags), default=None),
    }
