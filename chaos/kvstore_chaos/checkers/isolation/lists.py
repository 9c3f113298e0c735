"""What the reads reveal about each list, and the anomalies that need no graph to see."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import msgspec

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import Operation
from kvstore_chaos.history.transactions import steps_of
from kvstore_chaos.history.values import PLAIN, freeze, show


class Append(msgspec.Struct, gc=False):
    transaction: int  # an index into the operations
    value: Hashable
    previous: "Append | None"  # the same transaction's previous append to this list
    final: bool = True


class Read(msgspec.Struct, gc=False):
    transaction: int
    values: list[Hashable]
    foreign: int  # how many of the values precede the transaction's own appends


@dataclass
class Observed:
    """One key's list."""

    key: Hashable
    appends: dict[Hashable, Append] = field(default_factory=dict)
    reads: list[Read] = field(default_factory=list)
    order: list[Append] = field(default_factory=list)  # empty if the reads contradict each other


class Lists:
    def __init__(self, transactions: list[Operation], limits: Limits) -> None:
        self.transactions = transactions
        self.violations: list[Violation] = []
        self.observed: dict[Hashable, Observed] = {}
        for index in limits.watch(range(len(transactions))):
            self._add(index)
        for observed in limits.watch(self.observed.values()):
            self.violations += self._recover_order(observed)

        self.committed = [transaction.outcome == "ok" for transaction in transactions]
        for observed in self.observed.values():
            for append in observed.order:  # a transaction that timed out, but was seen
                self.committed[append.transaction] |= not self._failed(append)

    def name(self, index: int) -> str:
        return f"T{self.transactions[index].start}"

    def violation(self, name: str, message: str, *indexes: int) -> Violation:
        return Violation.among(name, message, *(self.transactions[index] for index in indexes))

    def _failed(self, append: Append) -> bool:
        return self.transactions[append.transaction].outcome == "fail"

    def _add(self, index: int) -> None:
        transaction = self.transactions[index]
        own: dict[Hashable, list[Hashable]] = {}
        for is_read, key, value in steps_of(transaction, ("append",)):
            if transaction.key is not None:
                key = freeze(transaction.key), key
            observed = self.observed.get(key) or self.observed.setdefault(key, Observed(key))
            if is_read:
                self._add_read(observed, index, value, own.get(key, []))
                continue
            if type(value) not in PLAIN:
                value = freeze(value)
            earlier = own.setdefault(key, [])
            previous = observed.appends[earlier[-1]] if earlier else None
            rival = observed.appends.get(value)
            # A client may try a failed transaction again with the same values.
            if rival is None or self._failed(rival):
                observed.appends[value] = Append(index, value, previous)
                earlier.append(value)
                if previous:
                    previous.final = False
            elif transaction.outcome != "fail":
                raise transaction.malformed(f"{show(value)} is appended to key {show(key)} twice")

    def _add_read(
        self, observed: Observed, index: int, values: object, own: list[Hashable]
    ) -> None:
        if not isinstance(values, list | tuple | None):
            cause = f"a read returns a list, not {show(values)}"
            raise self.transactions[index].malformed(cause, completion=True)
        if not isinstance(values, list) or not PLAIN.issuperset(map(type, values)):
            values = [freeze(value) for value in values or ()]
        read = Read(index, values, len(values) - len(own))
        if own and values[-len(own) :] != own:
            message = f"{self._cite(observed, read)}, which does not end in its own {show(own)}."
            self.violations.append(self.violation("internal", message, index))
        else:
            observed.reads.append(read)

    def _recover_order(self, observed: Observed) -> Iterator[Violation]:
        if not observed.reads:
            return
        longest = max(observed.reads, key=lambda read: len(read.values))
        problems = list(self._inspect_values(observed, longest))
        yield from problems
        consistent = all(problem.name == "G1a" for problem in problems)
        for read in observed.reads:
            if read.values != longest.values[: len(read.values)]:
                consistent = False
                yield from self._inspect_values(observed, read)
                message = (
                    f"{self._cite(observed, read)} and {self.name(longest.transaction)} as "
                    f"{show(longest.values)}, but a list that only grows cannot be both."
                )
                yield self.violation(
                    "incompatible-order", message, read.transaction, longest.transaction
                )
        if not consistent:
            observed.reads = []
            return

        observed.order = [observed.appends[value] for value in longest.values]
        first_places: dict[int, int] = {}
        for place, append in enumerate(observed.order):
            first_places.setdefault(append.transaction, place)
        for read in observed.reads:
            if first_places.get(read.transaction, read.foreign) < read.foreign:
                message = f"{self._cite(observed, read)}, with a value that it only appended later."
                yield self.violation("future-read", message, read.transaction)
            elif read.foreign and not (last := observed.order[read.foreign - 1]).final:
                writer = self.name(last.transaction)
                message = f"{self._cite(observed, read)}, midway through the appends of {writer}."
                yield self.violation("G1b", message, last.transaction, read.transaction)

    def _inspect_values(self, observed: Observed, read: Read) -> Iterator[Violation]:
        seen: set[Hashable] = set()
        reported: set[str] = set()
        for value in read.values:
            append = observed.appends.get(value)
            name = None
            if append is None:
                name, why = "unwritten-value", "was never appended"
            elif value in seen:
                name, why = "duplicate-element", "was appended only once"
            elif append.previous and append.previous.value not in seen:
                name, why = "reordered-appends", f"was appended after {show(append.previous.value)}"
            elif self._failed(append):
                name, why = "G1a", f"comes from {self.name(append.transaction)}, which failed"
            seen.add(value)
            if name and name not in reported:
                reported.add(name)
                writers = [append.transaction] if append else []
                message = f"{self._cite(observed, read)}, but {show(value)} {why}."
                yield self.violation(name, message, *writers, read.transaction)

    def _cite(self, observed: Observed, read: Read) -> str:
        return f"{self.name(read.transaction)} read key {show(observed.key)} as {show(read.values)}"
