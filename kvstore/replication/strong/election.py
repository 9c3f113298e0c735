"""Counting votes.

A vote says that the candidate has every entry the voter acknowledged. A node that may have lost
some cannot say that, so its vote does not count towards a majority. It counts only when every
member votes: the candidate then has whatever survives anywhere. That is how a cluster recovers
by itself from a power cut that tore every log, and how a new cluster, in which every node starts
out like one that has lost its disk, elects its first leader.
"""

from kvstore.replication.strong.messages import AskTerm, TermIs, Vote
from kvstore.replication.vouching import can_vouch
from kvstore.state.members import Group, Membership, Quorum, count_in, majority_of, witnesses_of


class Campaign:
    def __init__(self, term: int, trial: bool, voters: Quorum) -> None:
        self.term = term
        self.trial = trial
        self.voters = voters
        self.votes: dict[str, Vote] = {}

    def count(self, voter: str, vote: Vote) -> bool:
        """Whether this vote wins the campaign."""
        if (vote.term, vote.trial) != (self.term, self.trial):
            return False
        self.votes[voter] = vote
        return all(self._carries(group) for group in self.voters.groups)

    def _carries(self, group: Group) -> bool:
        healths = [self.votes[name].health for name in group if name in self.votes]
        return can_vouch(healths, group, majority_of(group))


class TermInquiry:
    """A node with an empty directory may have promised, in a former life, to shun old leaders."""

    def __init__(self, node_id: str, nonce: int, configured: Membership) -> None:
        self.question = AskTerm(0, nonce)
        self._id = node_id
        self.members = configured
        """The node's own file may be years behind, so the latest log that is heard of decides."""
        self._answers: dict[str, TermIs] = {}

    def count(self, peer: str, answer: TermIs) -> int | None:
        """The latest term, once it is known."""
        if answer.nonce != self.question.nonce:
            return None
        self._answers[peer] = answer
        answers = self._answers.values()
        latest = max(answers, key=lambda each: (each.last_term, each.last_index)).members
        self.members = latest if latest.epoch else self.members
        for group in self.members.voters.groups:
            # Enough of the others to include one from any majority that this node was part of.
            needed = min(witnesses_of(group), len(group) - (self._id in group))
            if count_in(group, self._answers) < needed:
                return None
        return max(each.term for each in answers)
