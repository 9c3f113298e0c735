"""Counting votes.

A vote says that the candidate has every entry the voter acknowledged. A node that may have lost
some cannot say that, so its vote does not count towards a majority. It counts only when every
member votes: the candidate then has whatever survives anywhere. That is how a cluster recovers
by itself from a power cut that tore every log, and how a new cluster, in which every node starts
out like one that has lost its disk, elects its first leader.
"""

from kvstore.replication.strong.messages import AskTerm, TermIs, Vote
from kvstore.storage.segments import Health


def majority_of(members: int) -> int:
    return members // 2 + 1


class Campaign:
    def __init__(self, term: int, trial: bool, members: int) -> None:
        self.term = term
        self.trial = trial
        self.votes: dict[str, Vote] = {}
        self._members = members

    def count(self, voter: str, vote: Vote) -> bool:
        """Whether this vote wins the campaign."""
        if (vote.term, vote.trial) != (self.term, self.trial):
            return False
        self.votes[voter] = vote
        healths = [vote.health for vote in self.votes.values()]
        majority = majority_of(self._members)
        if healths.count(Health.SOUND) >= majority:
            return True
        return len(healths) == self._members and healths.count(Health.DAMAGED) < majority


class TermInquiry:
    """A node with an empty directory may have promised, in a former life, to shun old leaders."""

    def __init__(self, nonce: int, members: int) -> None:
        self.question = AskTerm(0, nonce)
        self._terms: dict[str, int] = {}
        # Enough of the others to include one from any majority that this node was part of.
        self._needed = min(members - majority_of(members) + 1, members - 1)

    def count(self, peer: str, answer: TermIs) -> int | None:
        """The latest term, once it is known."""
        if answer.nonce == self.question.nonce:
            self._terms[peer] = answer.term
        enough = len(self._terms) >= self._needed
        return max(self._terms.values()) if enough else None
