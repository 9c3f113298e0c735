"""Searches for a legal order of one group of operations (Wing and Gong, with Lowe's memo).

The search walks the completions in order, and places an operation only when some completion
forces the issue. A *configuration* is a position in that walk, a model state, and a *debt*: one
integer whose bits say

    owed       which running operations have yet to be placed
    placed     which running operations have been run, and so cannot be run again
    tentative  that the last step was optional and nothing has observed it yet
    spent      which operations of unknown outcome have been used

Running operations reuse a few slots, so the integer stays small. Every bit is a burden, so a
configuration is dropped when another at the same position and state has a subset of its debt.

Four shortcuts keep the choices few:

- A read is placed as soon as the state suits it.
- An overwrite forgives the running blind writes, which might have come just before it, unseen.
  So an overwrite never follows a tentative step, nor is one taken that no read could observe.
- Of interchangeable operations, only the one that must finish first is tried.
- An operation of unknown outcome is forgotten after its last possible use.

A valid history is found soonest by diving, always from the furthest position. An invalid one is
exhausted soonest by sweeping from the earliest, where small debts arrive before the large ones
that they make needless. The search dives while that makes progress, and otherwise alternates.
"""

from collections import defaultdict, deque
from collections.abc import Generator, Hashable
from dataclasses import dataclass
from typing import Any

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import ILLEGAL, UNOBSERVED, Effect, Model
from kvstore_chaos.checkers.linearizability.moments import lay_out
from kvstore_chaos.history import NEVER, Operation

_STEPS_PER_TURN = 200
_READ, _OVERWRITE = Effect.READ, Effect.OVERWRITE  # looking up an enum's member is slow

_Waiting = tuple[Any, int, list[int]]
"""A state, its debt, and all the debts worth keeping at that position and state."""


@dataclass
class DeadEnd:
    """The earliest completion that no order explains, and the states that could precede it."""

    operation: Operation
    states: list[Any]


class Search:
    def __init__(
        self,
        model: Model,
        operations: list[Operation],
        limits: Limits,
        *,
        start: int = 0,
        end: int = NEVER,
        relaxed: bool = False,
    ) -> None:
        """Only what lies between the positions `start` and `end` has to be explained.

        If `relaxed`, an operation of unknown outcome may take effect any number of times.
        That can refute a history but not confirm it, and removes the exponential part.
        """
        self._model = model
        self._limits = limits
        self._relaxed = relaxed
        self._moments, self._slots = lay_out(model, operations, limits, start, end)
        self._seen: dict[int, dict[tuple[Any, int], list[int]]] = defaultdict(dict)
        self._waiting: dict[int, deque[_Waiting]] = defaultdict(deque)
        self._earliest = self._latest = self._furthest = 0

    def run(self) -> Generator[bool, None, DeadEnd | None]:
        """Returns None if an order exists. Yields after each turn whether that turn was stuck."""
        if not self._moments:
            return None
        self._arrive(0, self._model.initial, self._moments[0].invoked, 0, 0, False)
        diving = True
        while True:
            reached = self._furthest
            for _ in range(_STEPS_PER_TURN):
                if self._furthest == len(self._moments):
                    return None
                if not self._waiting:
                    return self._dead_end()
                self._expand(*(self._take_latest() if diving else self._take_earliest()))
            self._limits.enforce(_STEPS_PER_TURN)
            stuck = self._furthest == reached
            if stuck:
                diving = not diving
            yield stuck

    @property
    def frontier(self) -> int:
        """The position of the first completion that no order has explained yet."""
        return self._moments[self._furthest].due.end

    def _take_latest(self) -> tuple[int, _Waiting]:
        while self._latest not in self._waiting:
            self._latest -= 1
        return self._latest, self._waiting[self._latest].pop()

    def _take_earliest(self) -> tuple[int, _Waiting]:
        while self._earliest not in self._waiting:
            self._seen.pop(self._earliest, None)  # nothing can arrive there any more
            self._earliest += 1
        return self._earliest, self._waiting[self._earliest].popleft()

    def _expand(self, position: int, configuration: _Waiting) -> None:
        state, debt, rivals = configuration
        if debt in rivals:  # or else a smaller debt has arrived since
            # A dive takes the last arrival first, and the first choice is the likeliest.
            for choice in reversed(self._choices(position, state, debt)):
                self._arrive(position, *choice)
        if not self._waiting[position]:
            del self._waiting[position]

    def _choices(
        self, position: int, state: Any, debt: int
    ) -> list[tuple[Any, int, int, int, bool]]:
        """The state and the four parts of the debt after each step worth taking."""
        moment, slots = self._moments[position], self._slots
        every_slot = (1 << slots) - 1
        owed, placed = debt & every_slot, debt >> slots & every_slot
        tentative, spent = debt >> 2 * slots & 1, debt >> 2 * slots + 1

        # Each candidate takes either a slot or the bit of an unknown outcome.
        candidates = []
        kinds: set[tuple[Hashable, bool]] = set()
        for call in moment.changes:
            kind = call.signature, owed & call.bit != 0
            if not placed & call.bit and kind not in kinds:
                kinds.add(kind)
                candidates.append((call, call.bit, 0))
        for call, bits in moment.unknown:
            if (unspent := bits & ~spent) and (call.signature, True) not in kinds:
                candidates.append((call, 0, 0 if self._relaxed else unspent & -unspent))

        choices = []
        if not tentative and not owed & moment.due.bit:  # forgiven, so it need not run at all
            choices.append((state, owed, placed | moment.due.bit, spent, False))
        for call, slot, bit in candidates:
            overwrites = call.effect is _OVERWRITE
            if overwrites and tentative:
                continue
            after = self._model.step(state, call.operation)
            optional = not slot or (call is not moment.due and slot & moment.blind != 0)
            if after is not ILLEGAL and not (optional and after is UNOBSERVED):
                left = owed & ~(moment.blind if overwrites else slot)
                choices.append((after, left, placed | slot, spent | bit, optional))
        return choices

    def _arrive(
        self, position: int, state: Any, owed: int, placed: int, spent: int, tentative: bool
    ) -> None:
        """Places the reads that fit, and passes the completions that are settled."""
        moments, step = self._moments, self._model.step
        moment = moments[position]
        unchecked = owed
        while True:
            for call in moment.reads:
                if unchecked & call.bit and step(state, call.operation) is not ILLEGAL:
                    owed ^= call.bit
                    tentative = False
            due = moment.due
            settled = ~owed if due.effect is _READ else placed
            if not settled & due.bit:
                break
            placed &= ~due.bit
            position += 1
            if position == len(moments):
                self._furthest = position
                return
            moment = moments[position]
            unchecked = moment.invoked
            owed |= unchecked

        slots = self._slots
        debt = (((spent & moment.unknown_bits) << 1 | tentative) << slots | placed) << slots | owed
        # Debts that differ in which general operations they placed are never comparable.
        rivals = self._seen[position].setdefault((state, placed & ~moment.blind), [])
        self._queue(position, state, debt, rivals)

    def _queue(self, position: int, state: Any, debt: int, rivals: list[int]) -> None:
        for rival in rivals:
            if rival & debt == rival:
                return
        rivals[:] = [rival for rival in rivals if rival & debt != debt]
        rivals.append(debt)
        self._waiting[position].append((state, debt, rivals))
        if position > self._latest:
            self._latest = position
            self._furthest = max(self._furthest, position)

    def _dead_end(self) -> DeadEnd:
        states = dict.fromkeys(state for state, _ in self._seen[self._furthest])
        return DeadEnd(self._moments[self._furthest].due.operation, list(states))
