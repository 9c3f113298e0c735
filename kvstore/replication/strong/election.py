"""Counting votes.

A vote says that the candidate has every entry the voter acknowledged. A node that may have lost
some cannot say that, so its vote does not count towards a majority. It counts only when every
member votes: the candidate then has whatever survives anywhere. That is how a cluster recovers
by itself from a power cut that tore every log.
"""

from kvstore.replication.strong.messages import Vote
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
