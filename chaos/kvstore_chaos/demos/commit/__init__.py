"""Where textbook two-phase and three-phase commit fail, what ours does there, and at what price."""

from contextlib import closing
from pathlib import Path
from random import Random

from kvstore.replication.registry import installed_modes
from kvstore.settings import Tuning
from kvstore_chaos.demos.commit.replicated import MOMENTS, Replicated
from kvstore_chaos.demos.commit.textbook import Textbook
from kvstore_chaos.demos.narration import Narrator
from kvstore_chaos.simulator.cluster import SimulatedCluster
from kvstore_chaos.simulator.loop import VirtualLoop
from kvstore_chaos.simulator.run import quiet_nodes

_HOUR = 3600
_FAULT_SECONDS = 35

States = dict[str, str]


def run(narrator: Narrator, out: Path) -> None:
    narrator.chapter(
        "Textbook two-phase commit blocks",
        "All of this is simulated. A and B vote yes, and then the coordinator dies. Neither can "
        "know whether it had decided, so each keeps its locks.",
    )
    calm, blocked = _textbook(Textbook("2pc")), _textbook(Textbook("2pc", dies_after="prepare"))
    _show(narrator, {"no fault": calm, "the coordinator dies": blocked})
    narrator.claim(
        _all(calm, "committed") and _all(blocked, "in doubt"),
        "An hour after its death, both are still in doubt.",
    )

    narrator.chapter(
        "Textbook three-phase commit decides both ways",
        "A participant that has heard pre-commit commits when it times out. That ends the "
        "blocking. But silence may be a partition: B is cut off just as it hears pre-commit, and "
        "the coordinator, missing its answer, aborts.",
    )
    freed = _textbook(Textbook("3pc", dies_after="pre-commit"))
    split = _textbook(Textbook("3pc", cut_after="pre-commit"))
    _show(narrator, {"the coordinator dies": freed, "B is cut off": split})
    narrator.claim(_all(freed, "committed"), "The coordinator's death blocks nobody.")
    narrator.claim(split == {"A": "aborted", "B": "committed"}, "A aborted and B committed.")

    narrator.chapter(
        "Ours survives the coordinator's death",
        "The coordinator is state in the Raft log of three nodes, and a participant that times "
        "out asks it. The leader is killed in a two-phase commit, and stays down.",
    )
    voted, decided = "during prepare B", "before finish A"
    deaths = {
        "the leader dies after the votes": _ours(voted, "leader")[0],
        "the application dies with it": _ours(voted, "both")[0],
        "both die after the decision": _ours(decided, "both")[0],
    }
    _show(narrator, deaths)
    narrator.claim(
        all(map(_all, deaths.values(), ("committed", "aborted", "committed"))),
        "Each ended the same way at A and B, with nobody left in doubt.",
    )

    narrator.chapter(
        "Ours never decides both ways",
        f"In a three-phase commit, B and the leader are cut off from the rest for {_FAULT_SECONDS}"
        " s, at each moment in turn. B can reach only that node.",
    )
    cuts = {moment: _ours(moment, "cut") for moment in MOMENTS}
    rows = [[at, *cut.values(), *healed.values()] for at, (cut, healed) in cuts.items()]
    narrator.table(["cut", "A", "B", "A, healed", "B, healed"], rows)
    narrator.claim(
        all(_all(healed, "committed") or _all(healed, "aborted") for _, healed in cuts.values()),
        f"In all {len(cuts)} runs, A and B ended alike.",
    )

    narrator.chapter("The price", "No protocol can both keep agreement and let a minority decide.")
    waits = [cut for cut, _ in cuts.values() if cut["B"] == "in doubt"]
    narrator.claim(
        {cut["A"] for cut in waits} == {"committed", "aborted"},
        f"In {len(waits)} runs B waited, locks held, until the partition healed. A had committed "
        "in some and aborted in others, so any guess would have been wrong somewhere.",
    )
    narrator.claim(
        all(cut["A"] != "in doubt" for cut, _ in cuts.values()),
        "A, which could reach the majority, did not wait for that.",
    )


def _textbook(trial: Textbook) -> States:
    with closing(VirtualLoop()) as loop:
        return loop.run(trial.run(_HOUR), 2 * _HOUR)


def _ours(moment: str, fault: str) -> tuple[States, States]:
    with closing(VirtualLoop()) as loop, quiet_nodes():
        cluster = SimulatedCluster(
            loop, Random(1), 3, installed_modes(), Tuning(segment_bytes=8192)
        )
        return loop.run(Replicated(cluster, moment, fault).run(_FAULT_SECONDS), _HOUR)


def _all(states: States, state: str) -> bool:
    return all(each == state for each in states.values())


def _show(narrator: Narrator, runs: dict[str, States]) -> None:
    narrator.table(["", "A", "B"], [[name, *states.values()] for name, states in runs.items()])
