"""After healing, every node holds the same version of a key, and it is the newest."""

from collections.abc import Hashable, Iterator

from kvstore_chaos.checkers.eventual.versions import Versions
from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import Operation
from kvstore_chaos.history.values import freeze


def final_reads(versions: Versions) -> dict[Hashable, Operation]:
    """Each node's last word. A read taken while a change was under way is not final."""
    positions = (op.end if op.outcome == "ok" else op.start for op in versions.changes)
    last_change = max(positions, default=-1)
    return {
        freeze(read.node): read
        for read in versions.reads
        if read.f == "final-read" and read.start > last_change
    }


def convergence_violations(versions: Versions) -> Iterator[Violation]:
    finals = list(final_reads(versions).values())
    for read in finals[1:]:
        if versions.source(read) is not versions.source(finals[0]):
            message = f"{versions.cite(finals[0])} and {versions.cite(read)} still disagree."
            yield Violation.among("divergence", message, finals[0], read)
            break

    known = [
        (revision, change)
        for change in versions.changes
        if (revision := versions.revision(change)) is not None
    ]
    for read in finals:
        seen = versions.newest_seen(read)
        missed = [pair for pair in known if pair[0] > seen]
        if missed:
            yield _missed(versions, max(missed, key=lambda pair: pair[0])[1], read)
            break


def _missed(versions: Versions, newest: Operation, final: Operation) -> Violation:
    source = versions.source(final)
    if newest.f == "delete":
        message = f"{versions.cite(final)} found a value that {versions.cite(newest)} had removed."
        return Violation.among("resurrection", message, source, newest, final)
    witness = None
    if newest.outcome == "info":
        witness = next(read for read in versions.reads if versions.source(read) is newest)
    message = (
        f"{versions.cite(newest)} was {'read' if witness else 'acknowledged'} and never "
        f"superseded, yet {versions.cite(final)} lacks it."
    )
    return Violation.among("lost-write", message, source, newest, witness, final)
