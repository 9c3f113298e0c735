"""One term of leadership: copying the log to followers, and deciding what is committed.

A follower that the last commit did not need is a spare. Small entries wait a moment for it, so that
it syncs several at once. If the others fall behind, it is the spare that commits, and they swap.
"""

from dataclasses import dataclass

from kvstore.replication.plugin import Context
from kvstore.replication.strong.log import RaftLog
from kvstore.replication.strong.messages import Accepted, Append, Entry, Rejected, TakeOver
from kvstore.replication.strong.reads import ReadRounds
from kvstore.state.members import Membership

HEARTBEAT_TICKS = 2
ELECTION_TICKS = 20

_SPARE_DELAY_SECONDS = 0.003
_SPARE_BYTES = 4096


@dataclass
class Progress:
    """What the leader knows of one follower."""

    sent: int
    released: int
    """Entries up to here no longer count against the window."""
    durable: int = 0
    applied: int = 0
    probing: bool = False
    """Whether the leader is still looking for the last entry that the two logs share."""
    doubt: int = 0
    silent_ticks: int = 0
    ready_for: int = 0
    stopping: bool = False
    spare: bool = False

    @property
    def is_live(self) -> bool:
        return self.silent_ticks <= ELECTION_TICKS


class Leader:
    def __init__(self, context: Context, log: RaftLog, members: Membership) -> None:
        self._context = context
        self._id = context.settings.node_id
        self._tuning = context.settings.tuning
        self._log = log
        self.term = log.promises.term
        self.first_index = log.last + 1
        self.followers: dict[str, Progress] = {}
        self.reads = ReadRounds(context, self.term)
        self.successor: str | None = None
        """While it is set, nothing is proposed, so that the successor's log can become whole."""
        self._ticks = self._hand_over_ticks = 0
        self._spares_due = self._ended = False
        self.reconfigure(members)

    def reconfigure(self, members: Membership) -> None:
        self._members, self._voters, last = members, members.voters, self._log.last
        peers = members.peers_of(self._id)
        self.followers = {peer: self.followers.get(peer) or Progress(last, last) for peer in peers}
        self.reads.reconfigure(self._voters, peers)

    def hand_over(self) -> bool:
        """Whether a follower is fit to take over. If it fails to in time, this leader goes on."""
        if self.successor is None:
            fit = {
                peer: (progress.silent_ticks <= 2 * HEARTBEAT_TICKS, progress.durable)
                for peer, progress in self.followers.items()
                if self._members.is_staying(peer) and progress.is_live
                if not (progress.doubt or progress.probing or progress.stopping)
            }
            self.successor = max(fit, key=fit.__getitem__, default=None)
            self._hand_over_ticks = ELECTION_TICKS
            self.invite_successor()
        return self.successor is not None

    def invite_successor(self) -> None:
        progress, log = self.followers.get(self.successor or ""), self._log
        if self.successor and progress and progress.durable == log.last == log.commit:
            self._context.channel.send(self.successor, TakeOver(self.term))

    def replicate(self) -> None:
        for peer, progress in self.followers.items():
            if not self._can_wait(progress):
                self._send_entries(peer, progress)
            elif not self._spares_due:
                self._spares_due = True
                self._context.clock.call_later(_SPARE_DELAY_SECONDS, self._send_to_spares)

    def on_commit(self, index: int) -> None:
        for progress in self.followers.values():
            progress.spare = progress.durable < index

    def heartbeat(self) -> None:
        for peer, progress in self.followers.items():
            self._send_entries(peer, progress)
            self._send(peer, progress, [])

    def end(self) -> None:
        self._ended = True
        self.reads.abandon()

    def tick(self) -> None:
        self._ticks += 1
        for progress in self.followers.values():
            progress.silent_ticks += 1
        if self._ticks % HEARTBEAT_TICKS == 0:
            self.heartbeat()
        self.reads.tick()
        if self.successor is not None:
            self._hand_over_ticks -= 1
            chosen = self.followers.get(self.successor)
            if not self._hand_over_ticks or chosen is None or chosen.stopping:
                self.successor = None

    def live(self) -> list[str]:
        return [self._id, *(peer for peer, each in self.followers.items() if each.is_live)]

    def has_quorum(self) -> bool:
        return self._voters.is_met_by(self.live())

    def committed(self) -> int:
        durable = {peer: progress.durable for peer, progress in self.followers.items()}
        durable[self._id] = self._log.durable
        index = self._voters.agreed(durable)
        # An older term's entry can be on a majority and still be overwritten.
        return index if index >= self.first_index else 0

    def on_accepted(self, peer: str, reply: Accepted) -> None:
        progress = self.followers[peer]
        progress.silent_ticks = 0
        progress.durable = max(progress.durable, reply.durable)
        progress.released = max(progress.released, reply.durable)
        progress.applied, progress.doubt = reply.applied, reply.doubt
        progress.ready_for, progress.stopping = reply.ready_for, reply.stopping
        if reply.matched >= progress.sent:
            progress.sent = reply.matched
            if progress.probing:
                progress.probing, progress.released = False, reply.matched
        if progress.sent < self._log.last and not (self._spares_due and self._can_wait(progress)):
            self._send_entries(peer, progress)

    def on_rejected(self, peer: str, reply: Rejected) -> None:
        progress = self.followers[peer]
        progress.silent_ticks = 0
        if progress.probing and reply.previous_index != progress.sent:
            return  # an answer to something sent before this probe
        progress.probing = True
        progress.sent = self._log.last_not_after(reply.hint_index, reply.hint_term)
        # A follower whose disk was damaged no longer has what it acknowledged.
        progress.durable = min(progress.durable, reply.hint_index)
        if progress.sent < reply.previous_index:  # or else it is fetching a snapshot
            self._send(peer, progress, [])

    def _can_wait(self, progress: Progress) -> bool:
        log = self._log
        return progress.spare and log.bytes_between(progress.sent, log.last) < _SPARE_BYTES

    def _send_to_spares(self) -> None:
        self._spares_due = False
        if not self._ended:  # or else the log may no longer be this leader's
            for peer, progress in self.followers.items():
                self._send_entries(peer, progress)

    def _send_entries(self, peer: str, progress: Progress) -> None:
        log = self._log
        while (
            not progress.probing
            and log.base <= progress.sent < log.last
            and log.bytes_between(progress.released, progress.sent) < self._tuning.window_bytes
        ):
            self._send(peer, progress, log.entries_after(progress.sent, self._tuning.message_bytes))

    def _send(self, peer: str, progress: Progress, entries: list[Entry]) -> None:
        log = self._log
        if progress.sent < log.base:
            progress.sent, progress.probing = log.base, True
        previous = (progress.sent, log.term_at(progress.sent))
        append = Append(
            self.term, *previous, entries, log.commit, log.base, log.last, progress.doubt
        )
        progress.sent += len(entries)
        self._context.channel.send(peer, append)
