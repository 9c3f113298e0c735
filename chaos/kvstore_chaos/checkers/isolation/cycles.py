"""Finds short cycles of each kind in a dependency graph."""

from collections import deque
from collections.abc import Collection, Hashable, Iterator
from itertools import islice

from kvstore_chaos.checkers.isolation.dependencies import Edge, Graph, Kind
from kvstore_chaos.checkers.limits import Limits

Hop = tuple[int, Kind, Hashable]
"""A transaction, and the kind and key of its edge to the next one in a cycle."""
Part = dict[int, list[Edge]]
"""Some nodes of a graph, with edges only among themselves."""

# Edges tried for a shorter or more specific cycle. No verdict depends on their number.
_TRIES = 200


def find_cycles(graph: Graph, limits: Limits) -> Iterator[list[Hop]]:
    """For each isolation level that some cycle rules out, yields such a cycle."""
    whole = _tangled(_unsortable(graph), limits)
    logical = _tangled(_only(whole, "ww", "wr", "rw", "relay"), limits)
    flow = _tangled(_only(logical, "ww", "wr"), limits)
    searches: list[tuple[Part, Kind]] = [
        (_tangled(_only(flow, "ww"), limits), "ww"),
        (flow, "wr"),
        (logical, "rw"),
    ]
    if not logical:
        searches.append((whole, "realtime"))
    for part, kind in searches:
        if cycle := _short_cycle(part, _edges_of(part, kind), limits):
            yield cycle

    # Snapshot isolation allows a cycle only if it has two rw edges in a row.
    spaced = _tangled(_without_adjacent_rw(logical), limits)
    if cycle := _single_rw_cycle(logical, {node // 2 for node in spaced}, limits):
        yield cycle
    elif cycle := _short_cycle(spaced, _edges_of(spaced, "rw"), limits):
        yield _simplify([(node // 2, kind, key) for node, kind, key in cycle])


def _unsortable(graph: Graph) -> Part:
    """What a topological sort leaves behind: nothing, for most histories."""
    waiting = [0] * len(graph)
    for edges in graph:
        for target, _, _ in edges:
            waiting[target] += 1
    ready = [node for node, count in enumerate(waiting) if not count]
    for node in ready:
        for target, _, _ in graph[node]:
            waiting[target] -= 1
            if not waiting[target]:
                ready.append(target)
    return {node: graph[node] for node, count in enumerate(waiting) if count}


def _only(part: Part, *kinds: Kind) -> Part:
    return {node: [edge for edge in edges if edge[1] in kinds] for node, edges in part.items()}


def _without_adjacent_rw(part: Part) -> Part:
    """Node n becomes 2n, and 2n + 1 for arriving by an rw edge, which no rw edge leaves."""
    doubled: Part = {}
    for node, edges in part.items():
        out: list[Edge] = [
            (2 * target + (kind in ("rw", "relay")), kind, key) for target, kind, key in edges
        ]
        doubled[2 * node] = out
        doubled[2 * node + 1] = [edge for edge in out if edge[1] != "rw"]
    return doubled


def _tangled(part: Part, limits: Limits) -> Part:
    """Keeps the edges that lie on a cycle: those within a strongly connected component."""
    component = _components(part, limits)
    kept = (
        (node, [edge for edge in edges if component[edge[0]] == component[node]])
        for node, edges in part.items()
    )
    return {node: edges for node, edges in kept if edges}


def _components(part: Part, limits: Limits) -> dict[int, int]:
    """Tarjan's algorithm, without recursion."""
    order: dict[int, int] = {}
    lowest: dict[int, int] = {}
    component: dict[int, int] = {}
    unassigned: list[int] = []
    for root in part:
        path = [] if root in order else [(root, iter(part[root]))]
        while path:
            node, edges = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                unassigned.append(node)
                if not len(order) % 4096:
                    limits.enforce()
            for target, _, _ in edges:
                if target not in order:
                    path.append((target, iter(part[target])))
                    break
                if target not in component and order[target] < lowest[node]:
                    lowest[node] = order[target]
            else:
                path.pop()
                if lowest[node] == order[node]:
                    while node not in component:
                        component[unassigned.pop()] = node
                else:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[node])
    return component


def _edges_of(part: Part, kind: Kind) -> Iterator[tuple[int, Edge]]:
    return ((node, edge) for node, edges in part.items() for edge in edges if edge[1] == kind)


def _single_rw_cycle(part: Part, suspects: Collection[int], limits: Limits) -> list[Hop]:
    rest = {
        node: [edge for edge in part[node] if edge[1] != "rw" and edge[0] in suspects]
        for node in part
        if node in suspects
    }
    candidates = (
        (node, edge) for node, edge in _edges_of(part, "rw") if node in rest and edge[0] in rest
    )
    return _short_cycle(rest, candidates, limits)


def _short_cycle(part: Part, candidates: Iterator[tuple[int, Edge]], limits: Limits) -> list[Hop]:
    """The shortest that one of the first candidates begins. In a tangled part, each begins one."""
    best: list[Hop] = []
    for source, edge in islice(candidates, _TRIES):
        limits.enforce()
        best = _close(part, source, edge, len(best) - 1 if best else len(part)) or best
    return best


def _close(part: Part, source: int, first: Edge, most_hops: int) -> list[Hop]:
    """The cycle through `first` with the fewest transactions, or nothing. Relays cost no hop."""
    came_from: dict[int, Hop] = {}
    queue: deque[tuple[int, Hop, int]] = deque([(first[0], (source, first[1], first[2]), 1)])
    while source not in came_from:
        if not queue or queue[0][2] > most_hops:
            return []
        node, hop, hops = queue.popleft()
        if node not in came_from:
            came_from[node] = hop
            for target, kind, key in part[node]:
                if kind == "relay":
                    queue.appendleft((target, hop, hops))
                else:
                    queue.append((target, (node, kind, key), hops + 1))
    cycle = [came_from[source]]
    while cycle[-1][0] != source:
        cycle.append(came_from[cycle[-1][0]])
    return cycle[::-1]


def _simplify(walk: list[Hop]) -> list[Hop]:
    """Splits a walk that visits a transaction twice. One half has no two rw edges in a row."""
    places: dict[int, int] = {}
    for place, (node, _, _) in enumerate(walk):
        earlier = places.setdefault(node, place)
        if earlier != place:
            inner, outer = walk[earlier:place], walk[place:] + walk[:earlier]
            return _simplify(outer if inner[0][1] == inner[-1][1] == "rw" else inner)
    return walk
