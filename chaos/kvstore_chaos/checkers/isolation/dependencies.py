"""The graph of which committed transaction must precede which.

    ww        the second appended after the first
    wr        the second read the first's append
    rw        the second appended what the first did not read
    realtime  the second began after the first had finished

Where many precede many, the edges pass through a *relay* node, which keeps the graph linear in
size. An edge out of a relay only continues the edge that led in.
"""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Literal

from kvstore_chaos.checkers.isolation.lists import Lists, Observed, Read
from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Violation
from kvstore_chaos.history.values import show

Kind = Literal["ww", "wr", "rw", "realtime", "relay"]
Edge = tuple[int, Kind, Hashable]
"""The target, the kind, and the key that shows it."""
Graph = list[list[Edge]]
"""The edges out of each node. Transactions come first, then relays."""


def dependency_graph(lists: Lists, limits: Limits) -> Graph:
    graph: Graph = [[] for _ in lists.transactions]
    for observed in limits.watch(lists.observed.values()):
        _add_list(graph, observed, lists.committed)
    _add_real_time(graph, lists)
    return graph


def _add_list(graph: Graph, observed: Observed, committed: list[bool]) -> None:
    key = observed.key

    def link(source: int, target: int, kind: Kind) -> None:
        if source != target and committed[source] and committed[target]:
            graph[source].append((target, kind, key))

    writers = [append.transaction for append in observed.order]
    # A committed append that no read saw comes after all that were seen, in no known order.
    seen = {append.value for append in observed.order}
    unseen = dict.fromkeys(
        append.transaction
        for value, append in observed.appends.items()
        if value not in seen and committed[append.transaction]
    )
    committed_writers = [writer for writer in writers if committed[writer]]
    for earlier, later in pairwise(committed_writers):
        link(earlier, later, "ww")
    for later in unseen if committed_writers else ():
        link(committed_writers[-1], later, "ww")

    read_everything: dict[int, None] = {}
    for read in observed.reads:
        if read.foreign:
            link(writers[read.foreign - 1], read.transaction, "wr")
        if read.foreign < len(writers):
            link(read.transaction, writers[read.foreign], "rw")
        else:
            read_everything[read.transaction] = None
    if not unseen or not read_everything:
        return

    relay = len(graph)
    graph.append([(writer, "relay", key) for writer in unseen])
    also_wrote = [reader for reader in read_everything if reader in unseen]
    for reader in read_everything:
        if reader not in unseen:
            graph[reader].append((relay, "rw", key))
        elif reader == also_wrote[0]:
            # The relay would lead back to the reader itself, so it gets edges of its own.
            for writer in unseen:
                link(reader, writer, "rw")
        else:  # a lost update, and one edge closes its cycle
            link(reader, also_wrote[0], "rw")


def _add_real_time(graph: Graph, lists: Lists) -> None:
    """A chain of relays stands for time: completions feed it, and it feeds invocations."""
    transactions = lists.transactions
    finished = [index for index, each in enumerate(transactions) if each.outcome == "ok"]
    finished.sort(key=lambda index: -transactions[index].end)
    now: list[Edge] = []
    for index, transaction in enumerate(transactions):
        if finished and transactions[finished[-1]].end < transaction.start:
            relay = len(graph)
            now.append((relay, "relay", None))
            now = []
            graph.append(now)
            while finished and transactions[finished[-1]].end < transaction.start:
                graph[finished.pop()].append((relay, "realtime", None))
        if lists.committed[index]:
            now.append((index, "relay", None))


def lost_updates(lists: Lists) -> Iterator[Violation]:
    """Two transactions read the same version of a list, and both went on to append to it."""
    for observed in lists.observed.values():
        writers = {append.transaction for append in observed.appends.values()}
        first_reads: dict[int, Read] = {}
        for read in observed.reads:
            if read.transaction not in writers:
                continue
            rival = first_reads.setdefault(read.foreign, read).transaction
            if rival != read.transaction:
                message = (
                    f"{lists.name(rival)} and {lists.name(read.transaction)} both found key "
                    f"{show(observed.key)} as {show(read.values[: read.foreign])}, "
                    "and both appended to it."
                )
                yield lists.violation("lost-update", message, rival, read.transaction)
                return
