"""Within a session, a key only moves forward.

A session has a *floor*: the lowest revision that it can have reached, by writing or reading. Its
reads may not go below the floor (read-your-writes, monotonic reads), and its writes must land
above it. Moving between equal revisions shows which of them wins, and all must agree on that.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from kvstore_chaos.checkers.eventual.convergence import final_reads
from kvstore_chaos.checkers.eventual.versions import Versions
from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history import Operation


@dataclass
class _Session:
    floor: float = -math.inf
    witness: Operation | None = None  # the session's own operation that set the floor
    write: Operation | None = None  # the latest write that it made or read


def session_violations(versions: Versions) -> Iterator[Violation]:
    sessions: dict[int | str, _Session] = {}
    # For each write that some session saw replaced: by which write, and the evidence.
    replaced: dict[int, list[tuple[Operation | None, Operation, Operation]]] = {}
    reads = [read for read in versions.reads if read.f == "read"]
    for operation in sorted(reads + versions.changes, key=lambda operation: operation.start):
        session = sessions.setdefault(operation.process, _Session())
        if operation.f != "read":
            yield from _change(versions, session, operation)
            continue

        source, witness = versions.source(operation), session.witness
        floor = versions.oldest_seen(operation, session.floor)
        if witness and floor is None:
            name = "monotonic-reads" if witness.f == "read" else "read-your-writes"
            message = f"{versions.cite(operation)} went back behind {versions.cite(witness)}."
            yield Violation.among(name, message, source, witness, operation)
            continue
        if witness and session.write and source is not session.write:
            replaced.setdefault(session.write.start, []).append((source, witness, operation))
        if witness and source and floor == session.floor:
            yield from _reversal(versions, session, operation, replaced.get(source.start, []))
        if floor is not None and floor > -math.inf:
            session.floor, session.witness = floor, operation
            session.write = source or session.write

    for final in final_reads(versions).values():
        if (source := versions.source(final)) and source.start in replaced:
            _, before, after = replaced[source.start][0]
            message = f"{versions.cite(final)} found a value that {after} had seen replaced."
            yield Violation.among("resurrection", message, before, after, final)
            break


def _change(versions: Versions, session: _Session, change: Operation) -> Iterator[Violation]:
    revision = versions.revision(change)
    if revision is None:
        return
    if session.witness and revision <= session.floor:
        message = f"{versions.cite(change)} does not outrank {versions.cite(session.witness)}."
        yield Violation.among("write-order", message, session.witness, change)
    elif change.outcome == "ok":  # a session cannot rely on a write that timed out
        session.floor, session.witness = revision, change
        session.write = change if change.f == "write" else None


def _reversal(
    versions: Versions,
    session: _Session,
    read: Operation,
    replacements: list[tuple[Operation | None, Operation, Operation]],
) -> Iterator[Violation]:
    """A read at the floor must not return to a version known to lose to the session's last."""
    for winner, before, after in replacements:
        same_session = after.process == read.process
        if same_session or (winner is not None and winner is session.write):
            message = f"{versions.cite(read)} went back to a value that {after} had seen replaced."
            yield Violation.among("monotonic-reads", message, before, after, session.witness, read)
            return
