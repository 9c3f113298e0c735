"""ReadIndex: proving, without trusting any clock, that this node still led after a read arrived.

Each round has a new number, and an answer releases only the reads that predate its round.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from kvstore.replication.plugin import Context
from kvstore.replication.strong.messages import Confirm
from kvstore.state.members import Quorum
from kvstore.turns import Lane

Confirmation = Callable[[bool], None]

_ASK_EVERYONE_TICKS = 20


class ReadRounds:
    def __init__(self, context: Context, term: int) -> None:
        self._context = context
        self._term = term
        self._id = context.settings.node_id
        self._round = 0
        self._answered: dict[str, int] = {}
        self._unasked: list[Confirmation] = []
        self._asked: deque[tuple[int, list[Confirmation]]] = deque()
        self._ticks = 0
        self._round_at_last_tick = 0
        self._open = self._abandoned = False

    def reconfigure(self, voters: Quorum, peers: list[str]) -> None:
        self._voters = voters
        self._peers = [peer for peer in peers if peer in voters]
        self._answered = {peer: self._answered.get(peer, 0) for peer in self._peers}
        # Asking just enough followers, the quickest of late, saves the others the work.
        self._quickest = self._peers

    def open(self) -> None:
        """The leader has applied an entry of its own term, and so all that came before."""
        self._open = True
        self._release()

    def confirm(self, done: Confirmation) -> None:
        done = partial(self._in_lane, self._context.turns.current, done)
        self._unasked.append(done)
        if self._peers and not self._asked:  # a lone read goes at once
            self._start_round()
        elif len(self._unasked) == 1:
            self._context.clock.call_soon(self._start_round)

    def on_confirmed(self, peer: str, number: int) -> None:
        if number > self._answered.get(peer, number):
            self._answered[peer] = number
            self._release()

    def tick(self) -> None:
        self._ticks += 1
        overdue = self._asked and self._asked[0][0] <= self._round_at_last_tick
        if overdue or self._ticks % _ASK_EVERYONE_TICKS == 0:
            self._quickest = self._peers
        if overdue:
            self._ask()
            self._release()  # the voters may have become fewer
        self._round_at_last_tick = self._round

    def abandon(self) -> None:
        self._abandoned = True
        waiting = [done for _, reads in self._asked for done in reads] + self._unasked
        self._asked.clear()
        self._unasked = []
        for done in waiting:
            done(False)

    def _in_lane(self, lane: Lane, done: Confirmation, confirmed: bool) -> None:
        """A confirmed read may wait for its turn: the state only gets newer."""
        lane.run(lambda: done(confirmed and not (self._abandoned or lane.expired)))

    def _start_round(self) -> None:
        if self._unasked:
            self._round += 1
            self._asked.append((self._round, self._unasked))
            self._unasked = []
            self._ask()
            if not self._peers:
                self._release()

    def _ask(self) -> None:
        for peer in self._quickest:
            self._context.channel.send(peer, Confirm(self._term, self._round))

    def _release(self) -> None:
        while self._open and self._asked:
            number, reads = self._asked[0]
            confirmers = [peer for peer, answered in self._answered.items() if answered >= number]
            if not self._voters.is_met_by([self._id, *confirmers]):
                return
            self._quickest = confirmers
            self._asked.popleft()
            for done in reads:
                done(True)
