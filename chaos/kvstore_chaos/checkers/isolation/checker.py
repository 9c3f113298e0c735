"""Names each anomaly of a list-append history, and the isolation levels that it rules out."""

from kvstore_chaos.checkers.isolation.cycles import Hop, find_cycles
from kvstore_chaos.checkers.isolation.dependencies import dependency_graph, lost_updates
from kvstore_chaos.checkers.isolation.lists import Lists
from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History
from kvstore_chaos.history.values import show

# From the weakest level up: what each forbids beyond those before it.
FORBIDS = {
    "read-uncommitted": ("unwritten-value", "duplicate-element", "reordered-appends", "G0"),
    "read-committed": ("G1a", "G1b", "G1c", "internal", "future-read", "incompatible-order"),
    "snapshot-isolation": ("lost-update", "G-single", "G-nonadjacent"),
    "serializable": ("G2-item",),
    "strict-serializable": (
        "G0-realtime",
        "G1c-realtime",
        "G-single-realtime",
        "G-nonadjacent-realtime",
        "G2-item-realtime",
    ),
}
_LEVELS = list(FORBIDS)
_ANOMALIES = [anomaly for anomalies in FORBIDS.values() for anomaly in anomalies]
_WEAKEST = {name: rank for rank, names in enumerate(FORBIDS.values()) for name in names}

_BECAUSE = {
    "ww": "{second} appended to key {key} after {first} did",
    "wr": "{second} read what {first} appended to key {key}",
    "rw": "{first} read key {key} without what {second} appended",
    "realtime": "{first} finished before {second} began",
}


def check_list_append(
    history: History, limits: Limits, *, consistency: str = "strict-serializable"
) -> Verdict:
    """The facts list every anomaly found, including those that `consistency` allows."""
    if consistency not in FORBIDS:
        raise ValueError(f"no consistency {consistency!r}; choose from {', '.join(FORBIDS)}")
    lists = Lists(history.operations, limits)
    cycles = find_cycles(dependency_graph(lists, limits), limits)
    found = [*lists.violations, *lost_updates(lists), *(_explain(lists, c) for c in cycles)]
    anomalies = sorted(first_of_each(found), key=lambda anomaly: _ANOMALIES.index(anomaly.name))
    return Verdict.of(
        (anomaly for anomaly in anomalies if _WEAKEST[anomaly.name] <= _LEVELS.index(consistency)),
        f"No anomaly rules out {consistency}.",
        anomalies=[anomaly.name for anomaly in anomalies],
        rules_out=_LEVELS[_WEAKEST[anomalies[0].name] :] if anomalies else [],
    )


def _explain(lists: Lists, cycle: list[Hop]) -> Violation:
    following = cycle[1:] + cycle[:1]
    reasons = [
        _BECAUSE[kind].format(first=lists.name(first), second=lists.name(second), key=show(key))
        for (first, kind, key), (second, _, _) in zip(cycle, following, strict=True)
    ]
    circle = " → ".join(lists.name(node) for node, _, _ in [*cycle, cycle[0]])
    message = f"Each of {circle} must precede the next: {'; '.join(reasons)}."
    return lists.violation(_name(cycle), message, *(node for node, _, _ in cycle))


def _name(cycle: list[Hop]) -> str:
    kinds = [kind for _, kind, _ in cycle]
    if "rw" not in kinds:
        name = "G1c" if "wr" in kinds else "G0"
    elif kinds.count("rw") == 1:
        name = "G-single"
    elif any(kinds[place - 1] == kind == "rw" for place, kind in enumerate(kinds)):
        name = "G2-item"
    else:
        name = "G-nonadjacent"
    return f"{name}-realtime" if "realtime" in kinds else name
