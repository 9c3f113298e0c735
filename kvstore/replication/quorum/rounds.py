"""Asking every member one question, until enough have voted or time is up."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import Raw

from kvstore.plugin import Callback, Context, encode
from kvstore.replication.quorum.messages import Keep, Question, Vote
from kvstore.replication.quorum.replica import Replica

_ASK_AGAIN_AT_TICKS = (3, 6, 12, 24, 48)
# A cut-off node should soon send its clients elsewhere, so this follows the latest round trip.
_LEAST_QUERY_TICKS = 5
_MOST_QUERY_TICKS = 30
_KEEP_TICKS = 80  # longer, since giving up leaves a write in doubt


@dataclass(slots=True)
class _Round:
    question: Question
    needed: int
    size_bytes: int
    won: Callable[[list[Vote]], None]
    lost: Callback
    patience_ticks: int
    votes: dict[str, Vote] = field(default_factory=dict)
    ticks: int = 0


class Rounds:
    def __init__(self, context: Context, replica: Replica) -> None:
        self._channel = context.channel
        self._id = context.settings.node_id
        self._peers = context.settings.peers
        self._replica = replica
        self._open: dict[int, _Round] = {}
        # A vote that was meant for an earlier life of this node must match no round.
        self._last_number = context.random.getrandbits(62)
        self._query_ticks = _LEAST_QUERY_TICKS
        self.open_bytes = 0

    def __len__(self) -> int:
        return len(self._open)

    def next_number(self) -> int:
        self._last_number += 1
        return self._last_number

    def ask(
        self,
        question: Question,
        needed: int,
        size_bytes: int,
        won: Callable[[list[Vote]], None],
        lost: Callback,
    ) -> None:
        """Calls `won` or `lost`, once. `size_bytes` is the memory that waits on the answer."""
        self.open_bytes += size_bytes
        ticks = _KEEP_TICKS if isinstance(question, Keep) else self._query_ticks
        self._open[question.round] = asked = _Round(question, needed, size_bytes, won, lost, ticks)
        self._ask_the_silent(asked)

    def on_vote(self, voter: str, vote: Vote) -> None:
        asked = self._open.get(vote.round)
        if asked is None:
            return
        asked.votes[voter] = vote
        if len(asked.votes) >= asked.needed:
            asked.votes = _still_standing(asked.votes)
            if len(asked.votes) >= asked.needed:
                self._close(asked)
                asked.won(list(asked.votes.values()))

    def tick(self) -> None:
        for asked in list(self._open.values()):
            asked.ticks += 1
            if asked.ticks > asked.patience_ticks:
                self._close(asked)
                asked.lost()
            elif asked.ticks in _ASK_AGAIN_AT_TICKS:
                self._ask_the_silent(asked)

    def _ask_the_silent(self, asked: _Round) -> None:
        question = asked.question
        # Rows go to everyone, but a query that this node settles by itself goes nowhere.
        if asked.needed > 1 or self._replica.health or isinstance(question, Keep):
            encoded = Raw(encode(question))
            for peer in self._peers:
                if peer not in asked.votes:
                    self._channel.send(peer, encoded)
        if self._id not in asked.votes:
            self._replica.answer(question, self._on_own_vote)

    def _on_own_vote(self, vote: Vote) -> None:
        self.on_vote(self._id, vote)

    def _close(self, asked: _Round) -> None:
        del self._open[asked.question.round]
        self.open_bytes -= asked.size_bytes
        if not isinstance(asked.question, Keep):
            self._query_ticks = min(_LEAST_QUERY_TICKS + asked.ticks * 2, _MOST_QUERY_TICKS)


def _still_standing(votes: dict[str, Vote]) -> dict[str, Vote]:
    """Leaves out a vote whose voter, as another one knows, may have lost data since casting it."""
    void = [
        voter
        for witness in votes.values()
        for voter, incarnation in witness.incarnations.items()
        if voter in votes and votes[voter].incarnations[voter] < incarnation
    ]
    return {voter: vote for voter, vote in votes.items() if voter not in void} if void else votes
