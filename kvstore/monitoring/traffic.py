"""Counts and times the requests that clients bring to this node, a batch at a time.

A request counts where it arrives, even if the leader executes it, so the nodes' counts add up.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec import Raw

from kvstore.monitoring.timings import Timings
from kvstore.ports import Clock
from kvstore.protocol import Outcome, Reply, Request, Verb, refusal_of
from kvstore.state.catalog import Catalog


@dataclass(slots=True)
class Series:
    writes: bool
    operations: int = 0
    timings: Timings = field(default_factory=Timings)


class Traffic:
    def __init__(self, clock: Clock, catalog: Catalog, verbs: Mapping[str, Verb]) -> None:
        """Only these verbs are counted, so no request can add a series of its own."""
        self._monotonic = clock.monotonic
        self._catalog = catalog
        self._verbs = verbs
        self.series: dict[tuple[str, str], Series] = {}
        """By the table's mode, which is empty if the request names none, and the verb."""
        self.refusals: Counter[str] = Counter()
        """By error code."""

    def counting(self, request: Request, reply: Reply) -> Reply:
        table = self._catalog.tables_by_id.get(request.table_id)
        key = (table.mode if table else "", request.verb)
        series = self.series.get(key)
        if series is None:
            if request.verb not in self._verbs:
                return reply
            series = self.series[key] = Series(self._verbs[request.verb].writes)
        operations, began = request.length, self._monotonic()

        def counted(outcome: Outcome | Raw) -> None:
            reply(outcome)
            if refusal := refusal_of(outcome):
                self.refusals[refusal[0]] += 1
            else:
                series.operations += operations
                series.timings.add(self._monotonic() - began)

        return counted

    def operations(self) -> dict[str, int]:
        """Since the node started."""
        totals = {"reads": 0, "writes": 0}
        for series in self.series.values():
            totals["writes" if series.writes else "reads"] += series.operations
        return totals
