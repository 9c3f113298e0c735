"""Sharing the node's one thread between clients, and leaving time for the heartbeats.

All work for a client is a job in that client's lane. A job runs at once while there is time in
the turn. Once a turn's time is spent, jobs wait until the loop has seen to its peers and timers,
and the lane that has used the least goes first. Work is measured by the clock, so that no verb
needs a price. In the simulator a job takes no time, and so never waits for another.
"""

import heapq
from collections import deque

from kvstore.ports import Callback, Clock
from kvstore.settings import TICK_SECONDS

TURN_SECONDS = 0.01
LONGEST_WAIT_SECONDS = 3.0

_HALF_TURN_SECONDS = TURN_SECONDS / 2
# A turn has room for only one tick, and a heartbeat takes two. So a long one is followed by a rest.
_LONG_TURN_SECONDS = 0.2
_REST_SECONDS = 1.5 * TICK_SECONDS


class Turns:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._now = clock.monotonic
        self._spent_seconds = self._promised_seconds = 0.0
        self._over_at_seconds = TURN_SECONDS
        # Fair queueing: a lane waits under what it will have used once its next job is done.
        self._waiting: list[tuple[float, int, Lane]] = []
        self._served_seconds = 0.0
        self._arrivals = 0
        self._scheduled = self._backlogged = False
        self.total_seconds = 0.0
        """Spent on clients since the node started."""
        self.current = Lane(self)
        """The running job's lane, which should also take whatever that job puts off."""

    def _enqueue(self, lane: "Lane") -> None:
        if lane._queued or lane._held or not lane._jobs:
            return
        lane._used_seconds = max(lane._used_seconds, self._served_seconds)  # idling earns nothing
        lane._queued = self._backlogged = True
        self._arrivals += 1
        rank = lane._used_seconds + lane._expected_seconds
        heapq.heappush(self._waiting, (rank, self._arrivals, lane))
        self._schedule()

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._clock.call_soon(self._next_turn)

    def _next_turn(self) -> None:
        if self._spent_seconds > _LONG_TURN_SECONDS:
            self._spent_seconds = TURN_SECONDS
            self._clock.call_later(_REST_SECONDS, self._next_turn)
            return
        self._spent_seconds = self._promised_seconds = 0.0
        try:
            while self._waiting and self._spent_seconds + self._promised_seconds < TURN_SECONDS:
                self._serve(heapq.heappop(self._waiting)[2])
        finally:
            # A job that overran must not take the time of those before it, or it could every turn.
            self._over_at_seconds = self._spent_seconds + TURN_SECONDS
            self._scheduled, self._backlogged = False, bool(self._waiting)
            if self._backlogged or self._spent_seconds > _HALF_TURN_SECONDS:
                self._schedule()

    def _serve(self, lane: "Lane") -> None:
        self._served_seconds = max(self._served_seconds, lane._used_seconds)
        try:
            if not lane._held:
                queued_at, job = lane._jobs.popleft()
                lane.expired = lane._closed or self._now() - queued_at > LONGEST_WAIT_SECONDS
                lane.run(job, in_turn=True)
        finally:
            lane.expired, lane._queued = lane._closed, False
            self._enqueue(lane)


class Lane:
    """One client's jobs. Each runs exactly once, in order."""

    def __init__(self, turns: Turns, gathers: bool = False) -> None:
        self._turns = turns
        self.gathers = gathers
        """Whether its requests join calls that each reached this node alone, as HTTP's do."""
        self.now = turns._now
        self._jobs: deque[tuple[float, Callback]] = deque()
        self._used_seconds = 0.0
        self._expected_seconds = TURN_SECONDS / 10
        self._held = self._queued = self._closed = False
        self.expired = False
        """The running job's client has gone or waited too long, so it should skip what it can."""

    @property
    def ready(self) -> bool:
        """Whether a job would run at once."""
        turns = self._turns
        return not (self._held or turns._backlogged) and turns._spent_seconds < TURN_SECONDS

    def run(self, job: Callback, in_turn: bool = False) -> None:
        turns = self._turns
        if not (in_turn or self.ready):
            self.run_later(job)
            return
        outer, turns.current = turns.current, self
        began = self.now()
        try:
            job()
        finally:
            turns.current = outer
        self.charge(self.now() - began)

    def run_later(self, job: Callback) -> None:
        """Never before this call returns."""
        self._jobs.append((self.now(), job))
        self._turns._enqueue(self)

    def hold(self, held: bool) -> None:
        """While its answers are not being taken, no more are made."""
        self._held = held and not self._closed
        self._turns._enqueue(self)

    def close(self) -> None:
        self._closed = self.expired = True
        self.hold(False)

    # For work that cannot be a job, such as a step of an asyncio task

    def wake_later(self, wake: Callback) -> None:
        """Sets time aside for the work, which should wait again if the turn is `over` by then."""

        def job() -> None:
            self._turns._promised_seconds += self._expected_seconds
            wake()

        self.run_later(job)

    @property
    def over(self) -> bool:
        return self._turns._spent_seconds >= self._turns._over_at_seconds

    def charge(self, seconds: float) -> None:
        turns, expected = self._turns, self._expected_seconds / 2
        self._expected_seconds = seconds if seconds > expected else expected
        if turns._backlogged:  # time that nobody else wanted is not held against it
            self._used_seconds += seconds
        turns._spent_seconds += seconds
        turns.total_seconds += seconds
        # Early, so that light turns do not add up to a spent one.
        if turns._spent_seconds > _HALF_TURN_SECONDS and not turns._scheduled:
            turns._schedule()
