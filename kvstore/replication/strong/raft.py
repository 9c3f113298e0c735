"""A Raft node: its term, its role, and its part as voter and follower.

No vote is asked for or given, and no entry acknowledged, before the disk has it. Timeouts count
ticks and not seconds, so a node that was itself stalled does not blame its peers.
"""

import logging
from typing import Protocol

from kvstore.replication.plugin import Context
from kvstore.replication.strong.election import Campaign, TermInquiry
from kvstore.replication.strong.leader import ELECTION_TICKS, Leader
from kvstore.replication.strong.log import RaftLog
from kvstore.replication.strong.messages import (
    Accepted,
    Append,
    AskTerm,
    Confirm,
    Confirmed,
    Entry,
    Outdated,
    RaftMessage,
    Rejected,
    RequestVote,
    TakeOver,
    TermIs,
    Vote,
)
from kvstore.state.members import Membership
from kvstore.storage.segments import Health

logger = logging.getLogger(__name__)

NO_COMMANDS = b"\x90"  # an empty msgpack array
_HURRIED_CAMPAIGNS = 6


class Owner(Protocol):
    @property
    def applied(self) -> int: ...
    @property
    def applied_members(self) -> Membership: ...

    def on_commit(self) -> None: ...
    def on_leader_change(self) -> None: ...
    def fetch_snapshot(self, peer: str) -> None: ...


class Raft:
    def __init__(self, context: Context, log: RaftLog, owner: Owner) -> None:
        self._context = context
        self._id = context.settings.node_id
        self._send = context.channel.send
        self._log = log
        self._promises = log.promises
        self._owner = owner
        self.leader_id: str | None = None
        self.leadership: Leader | None = None
        self._campaign: Campaign | None = None
        self.ready_for = 0
        """The epoch of the change of members for which this node has done its part."""
        self.stopping = False
        """Set once the node means to stop, and so must not become the leader."""
        # How far this log is known to equal the leader's.
        self._matched = 0
        self._doubt = context.random.getrandbits(62) + 1 if log.promises.health else 0
        self._refilled_at: int | None = None
        self._inquiry: TermInquiry | None = None
        if not log.promises.knows_term:
            self._inquiry = TermInquiry(self._id, self._doubt, self.members)
        # Pre-vote makes an early campaign harmless, so a node that has just started hurries.
        self._hurry = _HURRIED_CAMPAIGNS
        self._warned_of_stranger = False
        self._reset_timer()

    @property
    def term(self) -> int:
        return self._promises.term

    @property
    def role(self) -> str:
        return "leader" if self.leadership else "candidate" if self._campaign else "follower"

    @property
    def members(self) -> Membership:
        """The latest in the log, even if it is not committed."""
        applied, logged = self._owner.applied_members, self._log.memberships
        return logged[-1][1] if logged and logged[-1][1].epoch > applied.epoch else applied

    @property
    def _peers(self) -> list[str]:
        return self.members.peers_of(self._id)

    def tick(self) -> None:
        if self._inquiry is not None:
            for peer in self._inquiry.members.peers_of(self._id):
                self._send(peer, self._inquiry.question)
            return
        if self.leadership is not None:
            self.leadership.tick()
            if not self.leadership.has_quorum():
                logger.warning("stepping down: a majority has stopped answering")
                self._follow(None)
            return
        self._quiet_ticks += 1
        if self._quiet_ticks >= self._timeout_ticks or not (self._campaign or self._peers):
            self._start_campaign(trial=True)

    def on_peer_down(self, peer: str) -> None:
        """The peer's process is certainly gone, so there is no timeout to wait for."""
        if self.leadership is not None and peer in self.leadership.followers:
            self.leadership.followers[peer].stopping = True
        elif peer == self.leader_id:
            self._hurry = _HURRIED_CAMPAIGNS
            self._follow(None)
            # Taking turns avoids a split vote.
            rank = sum(other < self._id for other in self._peers if other != peer)
            self._timeout_ticks = 1 + 2 * rank

    def propose(self, commands: bytes, members: Membership | None = None) -> None:
        assert self.leadership is not None
        log = self._log
        log.append(log.last, log.last_term, [Entry(self.term, log.time.stamp(), commands, members)])
        if members is not None:
            self.leadership.reconfigure(members)
        self.leadership.replicate()
        log.sync(self._on_own_entries_synced, now=True)

    def step(self, sender: str, message: RaftMessage) -> None:
        if self._promises.alone and not self._promises.health and sender not in self._peers:
            self._ignore_stranger(sender, message)
        elif isinstance(message, AskTerm):
            log = self._log
            answer = TermIs(self.term, message.nonce, log.last_term, log.last, self.members)
            self._send(sender, answer)
        elif self._inquiry is not None:
            if isinstance(message, TermIs):
                self._learn_term(self._inquiry.count(sender, message))
            else:  # it may be a member that this node's file does not list
                self._send(sender, self._inquiry.question)
        elif message.term < self._promises.term:
            if isinstance(message, Append | Confirm | RequestVote):
                self._send(sender, Outdated(self.term))
        elif isinstance(message, RequestVote):
            self._on_request_vote(sender, message)
        elif isinstance(message, Vote):
            self._on_vote(sender, message)
        else:
            if message.term > self._promises.term:
                self._enter_term(message.term)
            if self.leadership is not None:
                self._on_follower_message(self.leadership, sender, message)
            elif isinstance(message, Append):
                self._hear_leader(sender)
                self._on_append(sender, message)
            elif isinstance(message, Confirm):
                self._hear_leader(sender)
                self._send(sender, Confirmed(message.term, message.round))
            elif isinstance(message, TakeOver):
                self._start_campaign(trial=False, invited=True)

    def _ignore_stranger(self, sender: str, message: RaftMessage) -> None:
        """Nobody joins a lone node without its knowledge, so the sender has another log."""
        if isinstance(message, Append) and not self._warned_of_stranger:
            self._warned_of_stranger = True
            logger.error(
                "%s leads another cluster than this node, which founded its own; to join that one, "
                "list its members in this node's file and empty the data directory",
                sender,
            )

    # Roles

    def _reset_timer(self) -> None:
        self._quiet_ticks = 0
        least, most = (3, 7) if self._hurry else (ELECTION_TICKS, ELECTION_TICKS * 3 // 2)
        self._timeout_ticks = self._context.random.randint(least, most)

    def _enter_term(self, term: int) -> None:
        self._promises.term, self._promises.voted_for = term, None
        self._log.save_promises()
        self._matched, self._refilled_at = 0, None
        # The timer runs on, or a candidate that cannot win would keep the others from standing.
        self._set_role(None, None)

    def _learn_term(self, term: int | None) -> None:
        if term is not None:
            self._inquiry = None
            self._enter_term(max(term, self.term))
            # It may have voted in that term already.
            self._promises.voted_for, self._promises.knows_term = self._id, True
            self._log.save_promises()

    def _follow(self, leader_id: str | None) -> None:
        self._reset_timer()
        self._set_role(leader_id, None)

    def _set_role(self, leader_id: str | None, leadership: Leader | None) -> None:
        former, changed = self.leadership, leader_id != self.leader_id
        self.leader_id, self.leadership, self._campaign = leader_id, leadership, None
        if former is not None:
            self._reset_timer()
            former.end()
        if changed:
            logger.info("term %d: the leader is %s", self.term, leader_id or "unknown")
            self._owner.on_leader_change()

    def _hear_leader(self, leader_id: str) -> None:
        self._quiet_ticks = 0
        if leader_id != self.leader_id:
            self._hurry = 0
            self._follow(leader_id)

    # Elections

    def _start_campaign(self, trial: bool, invited: bool = False) -> None:
        log, voters = self._log, self.members.voters
        if self.stopping or self._id not in voters:
            self._follow(None)
            return
        if trial:
            self._hurry = max(self._hurry - 1, 0)
        else:
            self._enter_term(self.term + 1)
            self._promises.voted_for = self._id
            log.save_promises()
        self._follow(None)
        campaign = self._campaign = Campaign(self.term + trial, trial, voters)
        request = RequestVote(campaign.term, trial, log.last, log.last_term, invited)

        def canvass() -> None:
            if self._campaign is campaign:
                for peer in self._peers:
                    self._send(peer, request)
                self._on_vote(self._id, self._vote_for(request))

        if trial:
            canvass()
        else:
            # A real vote waits for two disks, so it gets the full timeout.
            self._timeout_ticks += ELECTION_TICKS if self._hurry else 0
            log.sync(canvass)

    def _vote_for(self, request: RequestVote) -> Vote:
        # Each leader's time may lag its predecessor's, so an older term's would be a leap ahead.
        same_term = self._log.last_term == request.last_term
        time_ms = self._log.time.by_wall_clock_ms() if same_term else 0
        return Vote(request.term, request.trial, self._promises.health, time_ms)

    def _on_request_vote(self, candidate: str, request: RequestVote) -> None:
        led = self.leadership or (self.leader_id and self._quiet_ticks < ELECTION_TICKS)
        if led and not request.invited:
            return  # the leader is alive, so the candidate is the one with the problem
        if request.term > self.term and not request.trial:
            self._enter_term(request.term)
        if (request.last_term, request.last_index) < (self._log.last_term, self._log.last):
            return
        vote = self._vote_for(request)
        if request.trial:
            self._send(candidate, vote if request.term > self.term else Outdated(self.term))
        elif self._promises.voted_for in (None, candidate):
            self._promises.voted_for = candidate
            self._log.save_promises()
            self._hurry = 0
            self._follow(None)
            self._log.sync(lambda: self._send(candidate, vote))

    def _on_vote(self, voter: str, vote: Vote) -> None:
        campaign = self._campaign
        if campaign is None or not campaign.count(voter, vote):
            return
        if campaign.trial:
            self._start_campaign(trial=False)
            return
        times_ms = {name: vote.time_ms for name, vote in campaign.votes.items()}
        self._log.time.lead(campaign.voters.agreed(times_ms))
        self._hurry = 0
        self._clear_doubt()
        members = self.members
        self._set_role(self._id, Leader(self._context, self._log, members))
        self.propose(NO_COMMANDS, None if members.epoch else members.advanced())

    # Leading

    def _on_follower_message(self, leadership: Leader, sender: str, message: RaftMessage) -> None:
        if sender not in leadership.followers:
            return
        if isinstance(message, Confirmed):
            leadership.reads.on_confirmed(sender, message.round)
        elif isinstance(message, Accepted):
            leadership.on_accepted(sender, message)
            self._advance_commit(leadership)
            if sender == leadership.successor:
                leadership.invite_successor()
        elif isinstance(message, Rejected):
            leadership.on_rejected(sender, message)

    def _on_own_entries_synced(self) -> None:
        if self.leadership is not None:
            self._advance_commit(self.leadership)

    def _advance_commit(self, leadership: Leader) -> None:
        if (index := leadership.committed()) > self._log.commit:
            self._log.commit = index
            leadership.on_commit(index)
            self._owner.on_commit()

    # Following

    def _on_append(self, leader: str, append: Append) -> None:
        log, index, entries = self._log, append.previous_index, append.entries
        # Entries up to the commit index are the same in every leader's log.
        if index > log.commit and not log.has(index, append.previous_term):
            hint = log.last_not_after(index - 1, append.previous_term)
            self._send(leader, Rejected(append.term, index, hint, log.term_at(hint)))
            if index == append.base:
                self._owner.fetch_snapshot(leader)
            return

        known = 0
        for entry in entries:
            if index + known >= log.commit and not log.has(index + known + 1, entry.term):
                break
            known += 1
        if known < len(entries):
            log.time.follow(entries[-1].time_ms)
            log.append(index + known, log.term_at(index + known), entries[known:])
        self._matched = max(self._matched, index + len(entries))
        if self._doubt and append.doubt == self._doubt and self._refilled_at is None:
            self._refilled_at = append.last

        log.commit = max(log.commit, min(append.commit, self._matched))
        if entries:
            log.sync(lambda: self._acknowledge(leader, append.term))
            log.sync(self._owner.on_commit)  # applying can wait, and the leader cannot
        else:
            if self._owner.applied < log.commit:
                self._owner.on_commit()
            self._acknowledge(leader, append.term)

    def _acknowledge(self, leader: str, term: int) -> None:
        if term != self._promises.term:
            return
        durable = min(self._matched, self._log.durable)
        if self._refilled_at is not None and durable >= self._refilled_at:
            self._clear_doubt()
        progress = (self._matched, durable, self._owner.applied)
        self._send(leader, Accepted(term, *progress, self._doubt, self.ready_for, self.stopping))

    def _clear_doubt(self) -> None:
        if self._doubt:
            logger.info("the log is complete, so this node's vote counts")
            self._doubt, self._refilled_at = 0, None
            self._promises.health = Health.SOUND
            self._log.save_promises()
            self._log.sync(lambda: None)
