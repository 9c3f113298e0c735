"""What is wrong with a cluster and what to do about it, from what its nodes say of themselves.

It is a pure function of their statuses, so the command line, the HTTP API and the console agree,
and it needs no quorum. The statuses were not taken at one moment: whatever compares two nodes'
positions or clocks is measured by a node, not worked out here.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from kvstore.state.members import Group, count_in, majority_of
from kvstore_client.limits import MIB

Status = Mapping[str, Any]
Severity = Literal["critical", "warning", "notice"]

SEVERITIES: tuple[Severity, ...] = ("critical", "warning", "notice")

_SILENT_SECONDS = 5.0
_LAG_SECONDS = 5.0
_SKEW_SECONDS = 1.0
_SLOW_SYNC_SECONDS = 1.0
_STUCK_CHANGE_SECONDS = 600.0
_MANY_UNSHIPPED = 10_000
_MANY_UNAPPLIED = 1000
_MANY_LEADER_CHANGES = 4
_FULL_TOPIC = 0.9
_REBUILD = "Rebuild the cluster from a surviving node or a backup, as docs/backup.md says."


@dataclass(frozen=True)
class Problem:
    code: str
    severity: Severity
    """Critical: requests fail or data is at risk. Warning: act soon. Notice: it should pass."""
    node: str | None
    """None if it concerns the whole cluster."""
    summary: str
    advice: str


@dataclass(frozen=True)
class _Cluster:
    members: list[str]
    up: dict[str, Status]
    latest: Status
    """The leader's, or else that of the node that knows most."""
    asked: list[str]

    @property
    def down(self) -> list[str]:
        return [name for name in self.members if name in self.asked and name not in self.up]

    @property
    def change(self) -> Status:
        """Empty unless the members are changing."""
        return self.latest["change"] or {}

    @property
    def voters(self) -> list[Group]:
        """A decision needs a majority of each."""
        moving = ("joining", "leaving") if self.change.get("stage") == "joint" else ("joining",)
        return [[name for name in self.members if name != self.change.get(verb)] for verb in moving]

    @property
    def is_new(self) -> bool:
        """Founders abstain just as emptied nodes do. Only what the others hold tells them apart."""
        return all(
            _strong(status)["last"] <= (2 if status["restored"] else 1)  # the founding entry
            and _strong(status)["log"] != "damaged"
            and status["leader"] in (None, *self.up)
            for status in self.up.values()
        )


def diagnose(statuses: Mapping[str, Status | None]) -> list[Problem]:
    """Takes each node that was asked, with None if it did not answer. The worst comes first."""
    up = {name: status for name, status in sorted(statuses.items()) if status}
    if not up:
        advice = "Check the address, and that the nodes run. A node's log says why it stopped."
        return [Problem("no_answer", "critical", None, "No node answers.", advice)]
    leader = up.get(leader_among(up) or "")
    latest = leader or max(up.values(), key=lambda status: _strong(status)["applied"])
    cluster = _Cluster(sorted(latest["members"]), up, latest, list(statuses))
    problems = [problem for check in _CHECKS for problem in check(cluster)]
    return sorted(problems, key=lambda problem: SEVERITIES.index(problem.severity))


def leader_among(statuses: Mapping[str, Status]) -> str | None:
    """A deposed leader may not know it yet, so the latest term decides."""
    claims = [(each["term"], each["id"]) for each in statuses.values() if each["role"] == "leader"]
    return max(claims)[1] if claims else None


def why_not_ready(status: Status) -> str | None:
    """Why this node should be sent no new clients, and a rolling restart should wait for it."""
    strong = _strong(status)
    if status["stopping"]:
        return "this node is stopping"
    if (status["change"] or {}).get("joining") == status["id"]:
        return "this node is still joining"
    if status["id"] not in status["members"]:
        return "this node is not a member"
    if status["leader"] is None:
        return "this node knows no leader"
    if modes := refilling_modes(status):
        return f"this node is being refilled ({', '.join(modes)})"
    if strong["fetching_snapshot"] or strong["commit"] - strong["applied"] > _MANY_UNAPPLIED:
        return "this node is catching up"
    return None


def refilling_modes(status: Status) -> list[str]:
    """Those in which the node may lack what it acknowledged, and so abstains."""
    return [
        name
        for name, mode in status["modes"].items()
        if mode.get("log", mode.get("health", "sound")) != "sound" or not mode.get("complete", True)
    ]


def _strong(status: Status) -> Status:
    strong: Status = status["modes"]["strong"]
    return strong


def _unheard_by(status: Status) -> list[str]:
    peers = status["peers"]
    return [name for name, link in peers.items() if link["silent_seconds"] > _SILENT_SECONDS]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


# Availability


def _elections(cluster: _Cluster) -> Iterator[Problem]:
    changes = cluster.latest["recent_leader_changes"]
    if changes > max(_MANY_LEADER_CHANGES, len(cluster.members)):  # more than a rolling restart's
        summary = f"The leader has changed {changes} times in ten minutes."
        advice = "Look for a slow disk, a lossy link or a node that is short of CPU."
        yield Problem("unstable_leader", "warning", None, summary, advice)


def _leadership(cluster: _Cluster) -> Iterator[Problem]:
    if any(status["leader"] for status in cluster.up.values()):
        return
    effect = "Strong tables, topics and workflows are unavailable."
    logs = {name: _strong(status)["log"] for name, status in cluster.up.items()}
    damaged = [name for name, log in logs.items() if log == "damaged"]
    if any(count_in(voters, damaged) >= majority_of(voters) for voters in cluster.voters):
        summary = f"A majority has lost acknowledged data: {_listed(damaged)}. {effect}"
        yield Problem("majority_damaged", "critical", None, summary, _REBUILD)
        return
    missing = [*cluster.down, *(name for name, log in logs.items() if log != "sound")]
    for voters in cluster.voters:
        needed, down = majority_of(voters), [name for name in cluster.down if name in voters]
        if down and len(voters) - count_in(voters, missing) < needed:
            needed = len(voters) if cluster.is_new else needed  # a first election takes all
            summary = f"There is no quorum: it takes {needed} of {len(voters)}. {effect}"
            advice = f"Start {_listed(down)}, with their data. If that is lost for good: {_REBUILD}"
            yield Problem("no_quorum", "critical", None, summary, advice)
            return
    advice = "An election takes about a second. If this lasts, check the links between nodes."
    yield Problem("no_leader", "critical", None, f"There is no leader. {effect}", advice)


def _presence(cluster: _Cluster) -> Iterator[Problem]:
    for name in cluster.down:
        if any(name in each["peers"].keys() - _unheard_by(each) for each in cluster.up.values()):
            summary = f"{name} does not answer, though its peers heard it a moment ago."
            advice = "It has just stopped, or else its address cannot be reached from here."
        else:
            summary = f"{name} does not answer."
            advice = (
                "Start it, or check its network; its log says why it stopped. "
                f"If it is gone for good, run `kvstore member replace {name} NEW --dead`."
            )
        yield Problem("node_down", "warning", name, summary, advice)
    for name, status in cluster.up.items():
        if status["stopping"]:
            advice = "Wait until it is back and ready before you stop another node."
            yield Problem("stopping", "notice", name, f"{name} is stopping.", advice)
        # One that has only just come back has not been asked yet.
        unheard = [
            peer
            for peer in _unheard_by(status)
            if peer in cluster.up and cluster.up[peer]["uptime_seconds"] > _SILENT_SECONDS
        ]
        if unheard:
            summary = f"{name} gets no answer from {_listed(unheard)}, although both ends run."
            advice = "Check the firewall and the peer addresses. The logs name a refused peer."
            yield Problem("link_down", "warning", name, summary, advice)


def _restoration(cluster: _Cluster) -> Iterator[Problem]:
    for name, status in cluster.up.items():
        if peers := (status["restored"] or {}).get("mismatched"):
            summary = f"{name} was restored from a backup that {_listed(peers)} did not get."
            advice = "Restore the same backup on every node. Until then none of them serves."
            yield Problem("restore_mismatch", "critical", name, summary, advice)


def _member_change(cluster: _Cluster) -> Iterator[Problem]:
    if not (change := cluster.change):
        return
    moves = [f"{change[verb]} is {verb}" for verb in ("joining", "leaving") if change[verb]]
    summary = f"A member change is at the stage {change['stage']}: {' and '.join(moves)}."
    can_cancel = change["stage"] != "joint"
    way_out = "`kvstore member cancel` gives it up." if can_cancel else "It can only be finished."
    if down := [name for name in cluster.down if name in change["awaited"]]:
        advice = f"It waits for {_listed(down)}, which must be started. {way_out}"
        yield Problem("change_stuck", "warning", None, summary, advice)
    elif (seconds := cluster.latest["change_seconds"]) > _STUCK_CHANGE_SECONDS:
        advice = f"It has been there {seconds / 60:.0f} minutes"
        advice += ", which only a large copy explains. " if can_cancel else ". "
        yield Problem("change_stuck", "warning", None, summary, advice + way_out)
    else:
        yield Problem("changing", "notice", None, summary, "Keep every node running until it ends.")


# Copies of the data


def _catching_up(cluster: _Cluster) -> Iterator[Problem]:
    if cluster.is_new and (names := [n for n, each in cluster.up.items() if refilling_modes(each)]):
        summary = f"Waiting for peers, as the nodes of a new cluster do: {_listed(names)}."
        yield Problem("founding", "notice", None, summary, "It passes once every member runs.")
        return
    for name, status in cluster.up.items():
        lag_seconds = cluster.latest["followers"].get(name, {}).get("lag_seconds", 0)
        if name == cluster.change.get("joining"):
            continue
        if modes := refilling_modes(status):
            summary = f"{name} may have lost data ({_listed(modes)}), and abstains until refilled."
            advice = "Its peers refill it, so keep them running. Its log says what it found."
            yield Problem("refilling", "warning", name, summary, advice)
        elif lag_seconds > _LAG_SECONDS:
            summary = f"{name} is {lag_seconds:.0f} s behind the leader."
            advice = "It catches up by itself. If the gap grows, check its disk, CPU and link."
            yield Problem("lagging", "warning", name, summary, advice)


def _unshipped(cluster: _Cluster) -> Iterator[Problem]:
    for name, status in cluster.up.items():
        for peer, count in status["modes"].get("eventual", {}).get("unshipped", {}).items():
            silent = peer in _unheard_by(status)
            if count > (0 if silent else _MANY_UNSHIPPED):
                summary = f"{name} holds {count} batches of eventual writes that {peer} may lack."
                advice = f"They are sent once {peer} can take them. Keep {name}'s disk until then."
                yield Problem("unshipped", "notice" if silent else "warning", name, summary, advice)


def _comparison(cluster: _Cluster) -> Iterator[Problem]:
    if disputed := [name for name, status in cluster.up.items() if _strong(status)["disputed_by"]]:
        summary = f"The strong state of {_listed(disputed)} differs, and no majority settles it."
        advice = (
            "Nothing is repaired meanwhile, and these nodes refill nobody. Start every member. "
            "If that does not settle it, see 'Replicas that differ' in docs/damage.md."
        )
        yield Problem("replicas_differ", "critical", None, summary, advice)
        return
    # A node that was outvoted has forgotten it, so take the latest word of any.
    comparisons = [_strong(status)["comparison"] for status in cluster.up.values()]
    last = max(comparisons, key=lambda each: (each["index"], len(each["outvoted"])))
    for name in last["outvoted"]:
        summary = f"{name}'s strong state differed from the majority's at index {last['index']}."
        advice = "It drops that state and is refilled. Test its memory and disk, and report this."
        yield Problem("replica_outvoted", "warning", name, summary, advice)
    if last["missing"]:
        summary = f"The last comparison of replicas had no hash from {_listed(last['missing'])}."
        advice = "The next one includes every node that is up and has caught up."
        yield Problem("not_compared", "notice", None, summary, advice)


def _quorum_comparison(cluster: _Cluster) -> Iterator[Problem]:
    for name, status in cluster.up.items():
        if peers := status["modes"].get("quorum", {}).get("disputed_by"):
            summary = f"{name} and {_listed(peers)} hold different values for one quorum write."
            advice = "Start every member, so that a majority can settle it, or write the key anew."
            yield Problem("replicas_differ", "critical", name, summary, advice)


# Machines


def _disks(cluster: _Cluster) -> Iterator[Problem]:
    for name, status in cluster.up.items():
        disk = status["disk"]
        summary = f"{name}'s disk has {disk['free_bytes'] // MIB} MiB free"
        advice = "Delete data or enlarge the disk. Reads and deletes go on meanwhile."
        if disk["nearly_full"]:
            summary += ", so the cluster refuses new data."
            yield Problem("disk_full", "critical", name, summary, advice)
        elif disk["free_bytes"] < 2 * disk["reserve_bytes"] < disk["total_bytes"]:
            summary += f". At {disk['reserve_bytes'] // MIB} MiB the cluster refuses new data."
            yield Problem("disk_low", "warning", name, summary, advice)
        if (seconds := status["slowest_sync_seconds"]) > _SLOW_SYNC_SECONDS:
            summary = f"{name}'s disk took {seconds:.1f} s over one sync in the last minute."
            advice = "Find what else uses that disk, or whether it is failing."
            yield Problem("slow_disk", "warning", name, summary, advice)


def _clocks(cluster: _Cluster) -> Iterator[Problem]:
    for name, status in cluster.up.items():
        ahead = [link["clock_ahead_seconds"] for link in status["peers"].values()]
        measured = [seconds for seconds in ahead if seconds is not None]
        if measured and abs(seconds := median([0.0, *measured])) > _SKEW_SECONDS:
            side = "behind" if seconds > 0 else "ahead of"
            summary = f"{name}'s clock is {abs(seconds):.1f} s {side} the cluster's."
            advice = "Run NTP there. Eventual tables order and expire writes by the wall clock."
            yield Problem("clock_skew", "warning", name, summary, advice)


# Services


def _services(cluster: _Cluster) -> Iterator[Problem]:
    for name, usage in cluster.latest["namespaces"].items():
        if usage["full"]:
            summary = f"The namespace {name} has used up its quota of bytes, and can store no more."
            advice = "Delete some of its data, or raise its quota."
            yield Problem("quota_full", "warning", None, summary, advice)
    totals = cluster.latest["totals"]
    if count := totals["workflows_needing_attention"]:
        summary = f"Workflows that cannot finish by themselves: {count}."
        advice = "Find them with `kvstore workflow list`, then retry or resolve each."
        yield Problem("workflows_need_attention", "warning", None, summary, advice)
    if (share := totals["fullest_topic"]) >= _FULL_TOPIC:
        summary = f"A topic is {share:.0%} full. When it is full, publishing is refused."
        advice = "Find it with `kvstore topic list`, and see why its consumers are behind."
        yield Problem("topic_full", "warning", None, summary, advice)
    if count := totals["dead_letters"]:
        summary = f"Messages that have run out of attempts: {count}."
        advice = "Find them with `kvstore topic list`, and read them with `kvstore topic dead`."
        yield Problem("dead_letters", "notice", None, summary, advice)


_CHECKS: tuple[Callable[[_Cluster], Iterator[Problem]], ...] = (
    _restoration,
    _elections,
    _leadership,
    _presence,
    _member_change,
    _catching_up,
    _unshipped,
    _comparison,
    _quorum_comparison,
    _disks,
    _clocks,
    _services,
)
