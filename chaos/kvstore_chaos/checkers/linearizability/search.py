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

from collections import deque
from collections.abc import Generator, Hashable
from dataclasses import dataclass
from typing import Any

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import ILLEGAL, UNOBSERVED, Effect, Model
from kvstore_chaos.checkers.linearizability.moments import lay_out
from kvstore_chaos.history import Operation

_STEPS_PER_TURN = 200


@dataclass
class DeadEnd:
    """The earliest completion that no order explains, and the states that could precede it."""

    operation: Operation
    states: list[Any]


class Search:
    def __init__(self, model: Model, operations: list[Operation], *, relaxed: bool = False) -> None:
        """If `relaxed`, an operation of unknown outcome may take effect any number of times."""
        self._model = model
        self._relaxed = relaxed
        self._moments, self._slots = lay_out(model, operations)
        self._seen: dict[int, dict[tuple[Any, int], list[int]]] = {}
        self._waiting: dict[int, deque[tuple[Any, int, list[int]]]] = {}
        self._earliest = self._latest = self._furthest = 0

    def run(self, limits: Limits) -> Generator[None, None, DeadEnd | None]:
        """Returns None if an order exists. Yields whenever it is stuck, to let others run."""
        if not self._moments:
            return None
        self._arrive(0, self._model.initial, self._moments[0].invoked, 0, 0, False)
        diving = True
        while True:
            reached = self._furthest
            for _ in range(_STEPS_PER_TURN):
                if self._furthest == len(self._moments):
                    return None
                if not self._step(diving):
                    return self._dead_end()
            limits.enforce(_STEPS_PER_TURN)
            if self._furthest == reached:
                diving = not diving
                yield

    def _step(self, diving: bool) -> bool:
        """Expands one configuration. False when none is left."""
        waiting = self._waiting
        if not waiting:
            return False
        if diving:
            while self._latest not in waiting:
                self._latest -= 1
            position = self._latest
            state, debt, rivals = waiting[position].pop()
        else:
            while self._earliest not in waiting:
                self._seen.pop(self._earliest, None)  # nothing can arrive there any more
                self._earliest += 1
            position = self._earliest
            state, debt, rivals = waiting[position].popleft()
        if not waiting[position]:
            del waiting[position]
        if debt in rivals:
            self._expand(position, state, debt)
        return True

    def _expand(self, position: int, state: Any, debt: int) -> None:
        moment, step, slots = self._moments[position], self._model.step, self._slots
        every_slot = (1 << slots) - 1
        owed, placed = debt & every_slot, debt >> slots & every_slot
        tentative, spent = debt >> 2 * slots & 1, debt >> 2 * slots + 1

        choices: list[tuple[Any, int, int, int, bool]] = []
        tried_owed: set[Hashable] = set()
        tried_optional: set[Hashable] = set()
        for call in moment.changes:
            tried = tried_owed if owed & call.bit else tried_optional
            if placed & call.bit or call.signature in tried:
                continue
            tried.add(call.signature)
            overwrites = call.effect is Effect.OVERWRITE
            if (overwrites and tentative) or (after := step(state, call.operation)) is ILLEGAL:
                continue
            left = owed & ~moment.blind if overwrites else owed & ~call.bit
            optional = call is not moment.due and call.effect is not Effect.GENERAL
            choices.append((after, left, placed | call.bit, spent, optional))

        tried_optional |= tried_owed
        for call in moment.unknown:
            if spent & call.bit or call.signature in tried_optional:
                continue
            tried_optional.add(call.signature)
            overwrites = call.effect is Effect.OVERWRITE
            if (overwrites and tentative) or (after := step(state, call.operation)) is ILLEGAL:
                continue
            left = owed & ~moment.blind if overwrites else owed
            choices.append(
                (after, left, placed, spent if self._relaxed else spent | call.bit, True)
            )

        # A dive takes the last arrival first, and the first choice is the likeliest.
        for after, left, run, used, optional in reversed(choices):
            if not (optional and after is UNOBSERVED):
                self._arrive(position, after, left, run, used, optional)
        if not owed & moment.due.bit and not tentative:  # forgiven, so it need not run at all
            self._arrive(position, state, owed, placed | moment.due.bit, spent, False)

    def _arrive(
        self, position: int, state: Any, owed: int, placed: int, spent: int, tentative: bool
    ) -> None:
        """Places the reads that fit, passes the completions that are settled, and queues."""
        moments, step = self._moments, self._model.step
        moment = moments[position]
        unchecked = owed
        while True:
            for call in moment.reads:
                if unchecked & call.bit and step(state, call.operation) is not ILLEGAL:
                    owed ^= call.bit
                    tentative = False
            due = moment.due
            settled = ~owed if due.effect is Effect.READ else placed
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
        seen = self._seen.get(position)
        if seen is None:
            seen = self._seen[position] = {}
        rivals = seen.setdefault((state, placed & ~moment.blind), [])
        for rival in rivals:
            if rival & debt == rival:
                return
        rivals[:] = [rival for rival in rivals if rival & debt != debt]
        rivals.append(debt)
        self._waiting.setdefault(position, deque()).append((state, debt, rivals))
        self._latest = max(self._latest, position)
        self._furthest = max(self._furthest, position)

    def _dead_end(self) -> DeadEnd:
        states = dict.fromkeys(state for state, _ in self._seen[self._furthest])
        return DeadEnd(self._moments[self._furthest].due.operation, list(states))
