"""Values that merge: what every node holds in the end must account for every update.

A key is a counter (`incr` an amount), a set (`add` and `discard` a member) or a value with versions
(`resolve` `[value, [the values that it replaces]]`, each value unique). A process is one session.
Once all is healed, the run records a `final-read` of every key on every node.
"""

from collections.abc import Callable, Iterator
from typing import Any

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import by_key, refuse_unknown
from kvstore_chaos.history.values import freeze, show

Judge = Callable[[list[Operation], Operation], Iterator[Violation]]
"""Takes a key's updates that did not fail, and a final read."""


def check_mergeable(history: History, limits: Limits) -> Verdict:
    known = "incr", "add", "discard", "resolve", "final-read"
    refuse_unknown(history.operations, "a mergeable key", *known)
    found: list[Violation] = []
    unread = []
    for key, operations in by_key(history.operations).items():
        limits.enforce()
        finals = [op for op in operations if op.f == "final-read" and op.outcome == "ok"]
        updates = [op for op in operations if op.f != "final-read"]
        if not finals:
            unread.append(key)
            continue
        for final in finals[1:]:
            if freeze(final.result) != freeze(finals[0].result):
                message = f"{finals[0]} and {final} still disagree."
                found.append(Violation.among("divergence", message, finals[0], final))
        for update in updates:
            if _JUDGES[update.f] is not _JUDGES[updates[0].f]:
                raise update.malformed("a key has incr, or add and discard, or resolve")
        if updates:
            applied = [update for update in updates if update.outcome != "fail"]
            found += _JUDGES[updates[0].f](applied, finals[0])
    if unread and not found:
        return Verdict("unknown", f"Key {show(unread[0])} lacks a final-read.")
    return Verdict.of(first_of_each(found), "The replicas converged and lost no update.")


def _counter(updates: list[Operation], final: Operation) -> Iterator[Violation]:
    for update in updates:
        update.shaped(update.value, float)
    final.shaped(final.result, float | None)
    sure = sum(update.value for update in updates if update.outcome == "ok")
    unsure = [update.value for update in updates if update.outcome != "ok"]
    count = final.result or 0
    if count < (least := sure + sum(min(amount, 0) for amount in unsure)):
        yield Violation.among("count-too-low", f"{final} is below {least}.", final)
    if count > (most := sure + sum(max(amount, 0) for amount in unsure)):
        yield Violation.among("count-too-high", f"{final} is above {most}.", final)


def _set(updates: list[Operation], final: Operation) -> Iterator[Violation]:
    """A discard may have seen any add begun before it ended, and has seen its session's."""
    present = final.shaped(final.result, list[Any] | None) or []
    adds = [update for update in updates if update.f == "add"]

    def discards_after(add: Operation) -> list[Operation]:
        discards = (op for op in updates if op.f == "discard" and op.value == add.value)
        return [op for op in discards if op.outcome != "ok" or op.end > add.start]

    def surely_discarded(add: Operation) -> bool:
        own = (op for op in discards_after(add) if op.process == add.process)
        return add.outcome == "ok" and any(op.outcome == "ok" for op in own)

    for add in adds:
        if add.outcome == "ok" and add.value not in present and not discards_after(add):
            message = f"No discard can have seen {add}, yet {final} lacks it."
            yield Violation.among("lost-element", message, add, final)
    for member in present:
        if all(surely_discarded(add) for add in adds if add.value == member):
            message = f"{final} has {show(member)}, though no add of it stands."
            yield Violation.among("unexpected-element", message, final)


def _versions(updates: list[Operation], final: Operation) -> Iterator[Violation]:
    present = final.shaped(final.result, list[Any] | None) or []
    for write in updates:
        write.shaped(write.value, tuple[Any, list[Any]])
    for write in updates:
        value = write.value[0]
        replacing = [update for update in updates if value in update.value[1]]
        if write.outcome == "ok" and not replacing and value not in present:
            message = f"Nothing replaced {write}, yet {final} lacks it."
            yield Violation.among("lost-write", message, write, final)
        for update in replacing:
            if update.outcome == "ok" and value in present:
                message = f"{final} has a value that {update} had replaced."
                yield Violation.among("resurrection", message, write, update, final)
    for value in present:
        if all(write.value[0] != value for write in updates):
            yield Violation.among("unwritten-value", f"{final} has {show(value)}.", final)


_JUDGES: dict[str | None, Judge] = {
    "incr": _counter,
    "add": _set,
    "discard": _set,
    "resolve": _versions,
}
