"""One namespace's requests at one node: a token bucket that may go into debt.

A request is served whole if there is credit, and then charged whatever it cost. So a batch is never
split, one that is larger than the bucket still gets through, and a refusal needs no decoding.

A refusal is held back, since a client that is refused at once only asks again sooner. One that
waits for answers is thereby slowed, and one that does not finds its connection paused.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Raw

from kvstore.protocol import Outcome, Reply, Request, encode, refusal_of
from kvstore.replication.plugin import Context
from kvstore.sharing.verbs import NEVER_REFUSED
from kvstore_client.errors import Throttled

_REQUEST_BYTES_PER_UNIT = 1024  # dearer than an answer's, since every replica syncs them
_ANSWER_BYTES_PER_UNIT = 4096
_LEAST_BURST = 5  # a new client's first write takes three requests
_PEAK_TIMES_RATE, _LEAST_PEAK = 4, 2000
_UNSPACED_SECONDS = 0.004
_GATHERED_UNITS = 3  # in spacing only: what one call costs the node when it comes over HTTP
_REFUSED_SHARE = 1 / 8  # refusing costs the node too, over HTTP nearly as much as serving
_MOST_DEBT_SECONDS = 60
_GOLDEN_RATIO = 1.618034  # its multiples fill the unit interval evenly
_LONGEST_HOLD_SECONDS = 1.0  # well within a forwarder's patience, and a call's usual deadline
_LONGEST_DELAY_SECONDS = 0.25  # well within a lease's margin


class Share:
    def __init__(self, context: Context) -> None:
        self._clock, self._turns = context.clock, context.turns
        self.rate = 0
        """Units a second, or 0 for no limit."""
        self.requests = self.throttled = 0
        self._balance = self._filled_at = self._held_until = self._spaced_until = 0.0
        self._answer_units: dict[str, float] = {}
        """What each verb's answers have cost lately."""

    def limit(self, rate: int) -> None:
        if rate != self.rate:
            self.rate, self._balance = rate, max(rate, _LEAST_BURST)
            self._filled_at = self._held_until = self._clock.monotonic()

    def pace(self, request: Request, reply: Reply, serve: Callable[[Reply], object]) -> bool:
        """Serves it now, or returns True and a little later serves or refuses it."""
        now = self._clock.monotonic()
        earned, self._filled_at = (now - self._filled_at) * self.rate, now
        self._balance = min(self._balance + earned, max(self.rate, _LEAST_BURST))
        lane, units = self._turns.current, _size_units(request)
        if lane.gathers:
            units = max(units, _GATHERED_UNITS * request.length)
        if self._balance >= 1:
            seconds = self._spacing_seconds(now, units + self._answer_units.get(request.verb, 0))
            if seconds <= 0:
                serve(self._charging(request, reply))
                return False
        else:
            self.throttled += 1
            seconds = self._hold_seconds(now, units)
            if request.verb not in NEVER_REFUSED:
                error = Throttled(
                    f"the namespace is over its quota of {self.rate} operations a second"
                )
                self._clock.call_later(seconds, partial(reply, Outcome.refused(error)))
                return True
        charging = self._charging(request, reply)

        def job() -> None:
            serve(charging)

        self._clock.call_later(min(seconds, _LONGEST_DELAY_SECONDS), partial(lane.run, job))
        return True

    def count(self, request: Request, operations: list[Any]) -> None:
        """Of a request that this node executes. `pace` has charged what was evident."""
        self.requests += len(operations)
        if self.rate:
            self._charge(max(sum(map(_keys_in, operations)) - _evident_units(request), 0))

    def _charging(self, request: Request, reply: Reply) -> Reply:
        """A deposit stands for the answer, or costly reads would all get in before one had paid."""
        verb = request.verb
        deposit = self._answer_units.get(verb, 0)
        self._charge(1 + deposit)
        returnable = self._charge(_evident_units(request) - 1)

        def charged(outcome: Outcome | Raw) -> None:
            if refusal_of(outcome):  # it may be sent again, which must find the credit that it had
                self._charge(-returnable)
            # The leader has charged for an outcome that is still encoded.
            size_bytes = len(encode(outcome)) if isinstance(outcome, Outcome) else 0
            units = size_bytes // _ANSWER_BYTES_PER_UNIT
            if units or deposit:
                self._answer_units[verb] = (7 * self._answer_units.get(verb, 0) + units) / 8
                self._charge(units - deposit)
            reply(outcome)

        return charged

    def _charge(self, units: float) -> float:
        """Returns what it took, which is less once the debt is at its limit."""
        before = self._balance
        self._balance = max(before - units, -self.rate * _MOST_DEBT_SECONDS)
        return before - self._balance

    def _spacing_seconds(self, now: float, units: float) -> float:
        """Saved credit that was spent all in one instant would stall everybody else."""
        due_at = min(max(self._spaced_until, now), now + _LONGEST_DELAY_SECONDS)
        self._spaced_until = due_at + units / max(_PEAK_TIMES_RATE * self.rate, _LEAST_PEAK)
        return due_at - now - _UNSPACED_SECONDS

    def _hold_seconds(self, now: float, units: int) -> float:
        """Until there is credit again, and so that held requests leave at a share of the rate.

        So a client that is a little over hears soon, and one that floods waits the longest.
        """
        in_credit_at = now + (1 - self._balance) / self.rate
        due_at = max(in_credit_at, self._held_until + units / (self.rate * _REFUSED_SHARE))
        self._held_until = min(due_at, now + _LONGEST_HOLD_SECONDS)
        if due_at == self._held_until:
            return due_at - now
        # Spread out, or those that came together would come back together, again and again.
        return _LONGEST_HOLD_SECONDS * (1 - (self.throttled * _GOLDEN_RATIO) % 1 / 2)


def _size_units(request: Request) -> int:
    return len(request.operations) // _REQUEST_BYTES_PER_UNIT or 1


def _evident_units(request: Request) -> int:
    """Charged on arrival, or all that came together would get in before any had paid."""
    return max(_size_units(request), request.length)


def _keys_in(operation: Any) -> int:
    if isinstance(operation, list):
        return len(operation) or 1
    return len(getattr(operation, "pairs", ())) or getattr(operation, "weight", 1) or 1
