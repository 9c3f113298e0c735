"""The tour: two services, both modes, a partition, and the checkers' verdicts on what happened."""

import json
import shlex
import textwrap
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kvstore.launcher import LaunchError, LocalCluster
from kvstore.launcher.processes import holds_within
from kvstore.launcher.survey import Status
from kvstore_chaos.checkers import Verdict, check, combine, explain, require_success
from kvstore_chaos.demos.narration import Narrator
from kvstore_chaos.demos.services import TRAFFIC_KEYS, ServiceTable, instance, traffic
from kvstore_chaos.history import History, Recorder
from kvstore_chaos.report import write_report
from kvstore_client import Client, Denied, OutcomeUnknown, Unavailable

_PATIENCE_SECONDS = 30.0
_REFUSAL_SECONDS = 1.0
_TRAFFIC_SECONDS = 1.5
_CACHE_TTL_SECONDS = 0.2
_ORDER, _PRICE = "o/1", "tea"


def run(cluster: LocalCluster, narrator: Narrator, out: Path) -> None:
    _Tour(cluster, narrator, out).run()


class _Tour:
    def __init__(self, cluster: LocalCluster, narrator: Narrator, out: Path) -> None:
        self.cluster = cluster
        self.narrator = narrator
        self.out = out
        self.recorders = {"strong": Recorder(), "eventual": Recorder()}
        self.tables: dict[str, ServiceTable] = {}

    def run(self) -> None:
        try:
            self.create_tables()
            with traffic(self.cluster, list(self.tables.values())):
                self.use_both_modes()
                alone, other = self.cut_off_the_leader()
                self.use_strong_table(alone, other)
                self.use_eventual_table(alone, other)
                self.heal(alone)
            self.converge()
        finally:
            for mode, recorder in self.recorders.items():
                recorder.write(self.out / f"{mode}.jsonl")
        self.check_histories()

    # The story

    def create_tables(self) -> None:
        self.narrator.chapter(
            "Two services get their own tables",
            "Each service has a namespace and a token. Each table picks its consistency.",
        )
        owned = {"orders": ("items", "views"), "shop": ("stock", "prices")}
        with Client(self.cluster.url, timeout=_PATIENCE_SECONDS) as admin:
            tokens = {service: admin.create_namespace(service) for service in owned}
        for service, names in owned.items():
            with Client(self.cluster.url, token=tokens[service], timeout=_PATIENCE_SECONDS) as own:
                for short_name, (mode, recorder) in zip(names, self.recorders.items(), strict=True):
                    name = f"{service}.{short_name}"
                    settings = {"cache_ttl": _CACHE_TTL_SECONDS} if mode == "eventual" else {}
                    info = own.create_table(name, mode, **settings)
                    self.tables[name] = ServiceTable(name, mode, tokens[service], recorder)
                    self.narrator.call(service, f"create {name}", info.mode)
        with Client(self.cluster.url, token=tokens["shop"], timeout=_PATIENCE_SECONDS) as shop:
            trespass = self.show(
                "shop", "scan orders.items", lambda: [*shop.table("orders.items").scan()]
            )
        self.narrator.claim(isinstance(trespass, Denied), "A token reaches only its own namespace.")
        self.await_agreement(
            "applied the catalog", lambda status: status["modes"]["strong"]["applied"]
        )

    def use_both_modes(self) -> None:
        self.narrator.chapter(
            "They read and write through any node",
            "From here on, both services also keep every node busy in the background. "
            "Every call is recorded, to be checked at the end.",
        )
        first, second, third = self.cluster.ids
        self.put("orders.items", first, _ORDER, "placed")
        seen = self.get("orders.items", second, _ORDER)
        self.narrator.claim(seen == "placed", "Strong: a write is visible everywhere at once.")
        self.put("shop.prices", first, _PRICE, 10)
        holds_within(_PATIENCE_SECONDS, lambda: self.prices_everywhere() == {10})
        seen = self.get("shop.prices", third, _PRICE)
        self.narrator.claim(seen == 10, "Eventual: one node takes a write, and passes it on later.")
        time.sleep(_TRAFFIC_SECONDS)

    def cut_off_the_leader(self) -> tuple[str, str]:
        alone = self.cluster.leader()
        others = [name for name in self.cluster.ids if name != alone]
        sides = f"{alone} | {' '.join(others)}"
        self.narrator.chapter(
            f"The network is cut: {sides}",
            f"The leader, {alone}, is alone. Its links stay open and deliver nothing. "
            "Clients can still reach every node.",
        )
        self.cluster.network.partition([alone], others)
        cut_at = time.monotonic()
        for recorder in self.recorders.values():
            recorder.start_fault("partition", sides)

        def stepped_down() -> bool:
            status = self.cluster.statuses().get(alone)
            return status is not None and status["leader"] is None

        noticed = holds_within(_PATIENCE_SECONDS, stepped_down)
        leader = self.cluster.leader()
        self.narrator.claim(
            noticed and leader != alone,
            f"Within {time.monotonic() - cut_at:.1f} s, {alone} stepped down "
            f"and the majority elected {leader}.",
        )
        return alone, leader

    def use_strong_table(self, alone: str, other: str) -> None:
        self.narrator.chapter(
            "The strong table would rather refuse than be wrong",
            f"{alone} cannot know what the majority has done since the cut.",
        )
        self.put("orders.items", other, _ORDER, "paid")
        read = self.get("orders.items", alone, _ORDER, _REFUSAL_SECONDS)
        write = self.put("orders.items", alone, _ORDER, "cancelled", _REFUSAL_SECONDS)
        seen = self.get("orders.items", other, _ORDER)
        self.narrator.claim(
            isinstance(read, Unavailable) and isinstance(write, Unavailable) and seen == "paid",
            "The majority carries on. The minority refuses reads and writes.",
        )

    def use_eventual_table(self, alone: str, other: str) -> None:
        self.narrator.chapter(
            "The eventual table answers on both sides",
            "The price is that a read may be stale, and that the sides may disagree.",
        )
        self.put("shop.prices", other, _PRICE, 12)
        stale = self.get("shop.prices", alone, _PRICE)
        self.narrator.claim(stale == 10, f"A stale read: {alone} has not heard of the 12.")
        self.put("shop.prices", alone, _PRICE, 15)
        seen = [self.get("shop.prices", node, _PRICE) for node in (alone, other)]
        self.narrator.claim(seen == [15, 12], "Both sides accept writes, and now they disagree.")
        time.sleep(_TRAFFIC_SECONDS)

    def heal(self, alone: str) -> None:
        for recorder in self.recorders.values():
            recorder.stop_fault("partition")
        self.narrator.chapter("The network heals", "These calls began and ended during the cut:")
        counts: Counter[tuple[str, bool, str]] = Counter()
        for mode, recorder in self.recorders.items():
            history = recorder.history()
            [cut] = history.faults
            assert cut.end is not None
            for operation in history.operations:
                ended = operation.start if operation.outcome == "info" else operation.end
                if cut.start < operation.start and ended < cut.end:
                    counts[mode, operation.node == alone, operation.outcome] += 1
        self.cluster.network.heal()
        self.narrator.table(
            ["mode", "side", "answered", "refused", "in doubt"],
            [
                [mode, side, *(counts[mode, is_alone, each] for each in ("ok", "fail", "info"))]
                for mode in self.recorders
                for side, is_alone in (("majority", False), (f"{alone} alone", True))
            ],
        )
        self.narrator.claim(not counts["strong", True, "ok"], f"{alone} answered no strong call.")
        self.narrator.say("Now the nodes exchange what the others missed.")
        seen = self.get("orders.items", alone, _ORDER)
        self.narrator.claim(
            seen == "paid", f"Strong: {alone} is back. The refused write left no trace."
        )
        time.sleep(_TRAFFIC_SECONDS)

    def converge(self) -> None:
        self.await_agreement(
            "held every write", lambda status: status["modes"]["eventual"]["vector"]
        )
        seen = {self.get("shop.prices", node, _PRICE) for node in self.cluster.ids}
        self.narrator.claim(seen == {15}, "Eventual: every node has settled on the later write.")
        for table in self.tables.values():
            for node in self.cluster.ids:
                with instance(self.cluster, table, node, _PATIENCE_SECONDS) as reader:
                    for key in (*TRAFFIC_KEYS, _ORDER, _PRICE):
                        reader.get(key, final=True)

    def check_histories(self) -> None:
        narrator = self.narrator
        narrator.chapter(
            "The histories are checked",
            "Linearizable means that one copy of the data, serving one call at a time, "
            "could have given all these answers.",
        )
        strong, eventual = (recorder.history() for recorder in self.recorders.values())
        linearizable = combine(check(strong, "cas-register"), require_success(strong))
        converged = combine(check(eventual, "eventual"), require_success(eventual))
        prices = [each for each in eventual.operations if each.key == f"shop.prices/{_PRICE}"]
        stale = check(History(prices), "cas-register")
        reports = [
            self.report("strong", "Are strong tables linearizable?", strong, linearizable),
            self.report("eventual", "Do eventual tables converge?", eventual, converged),
            self.report("stale-read", "Are eventual tables linearizable?", eventual, stale),
        ]

        self.expect(
            linearizable, strong, f"Strong: all {len(strong.operations):,} calls are linearizable."
        )
        narrator.claim(
            stale.status == "invalid", "Eventual: not linearizable. The checker's evidence:"
        )
        finding, _, calls = explain(Verdict("invalid", "", stale.violations), eventual).partition(
            "\n"
        )
        narrator.say(finding)
        narrator.detail(textwrap.dedent(calls))
        writes = sum(each.f == "write" and each.outcome == "ok" for each in eventual.operations)
        self.expect(
            converged,
            eventual,
            f"Eventual: converged. All {writes:,} acknowledged writes are kept or superseded.",
        )
        narrator.chapter("See for yourself", "Reports, with timelines:")
        narrator.detail("\n".join(map(str, reports)))
        narrator.say("The histories, and how to check them again:")
        for mode, model in (("strong", "cas-register"), ("eventual", "eventual")):
            path = shlex.quote(str(self.out / f"{mode}.jsonl"))
            narrator.detail(f"kvstore check {path} --model {model}")

    # Helpers

    def put(
        self, name: str, node: str, key: str, value: Any, timeout: float = _PATIENCE_SECONDS
    ) -> Any:
        table = self.tables[name]
        with instance(self.cluster, table, node, timeout) as writer:
            what = f"put {name} {key} = {json.dumps(value)}"
            return self.show(f"{table.service} via {node}", what, lambda: writer.put(key, value))

    def get(self, name: str, node: str, key: str, timeout: float = _PATIENCE_SECONDS) -> Any:
        table = self.tables[name]
        with instance(self.cluster, table, node, timeout) as reader:
            what = f"get {name} {key}"
            return self.show(f"{table.service} via {node}", what, lambda: reader.get(key))

    def show(self, who: str, what: str, call: Callable[[], Any]) -> Any:
        """Prints a call and what came of it, which it returns even if that is a refusal."""
        try:
            result = call()
        except (Denied, Unavailable, OutcomeUnknown) as error:
            self.narrator.call(who, what, type(error).__name__, refused=True)
            return error
        self.narrator.call(who, what, "ok" if what.startswith("put") else json.dumps(result))
        return result

    def prices_everywhere(self) -> set[Any]:
        """Waiting is not part of the story, so these reads are neither shown nor recorded."""
        prices = set()
        for node in self.cluster.ids:
            with Client(self.cluster.node_url(node), timeout=_PATIENCE_SECONDS) as client:
                prices.add(client.table("shop.prices").get(_PRICE))
        return prices

    def await_agreement(self, what: str, measure: Callable[[Status], object]) -> None:
        def agreed() -> bool:
            measures = [measure(status) for status in self.cluster.statuses().values()]
            return bool(measures) and measures.count(measures[0]) == len(self.cluster.ids)

        if not holds_within(_PATIENCE_SECONDS, agreed):
            raise LaunchError(f"after {_PATIENCE_SECONDS:g} seconds, not every node {what}")

    def report(self, name: str, title: str, history: History, verdict: Verdict) -> Path:
        path = self.out / f"{name}.html"
        write_report(path, history, verdict, title=title, about={"command": "kvstore demo"})
        return path

    def expect(self, verdict: Verdict, history: History, statement: str) -> None:
        if not verdict.valid:
            self.narrator.detail(explain(verdict, history))
        self.narrator.claim(verdict.valid, statement)
