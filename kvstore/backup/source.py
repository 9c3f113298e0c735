"""Serving a backup from this node, a part at a time.

It first asks every member for its marks, and the leader for an index that it has confirmed. Once
this node has reached them all, it has every write that those members had acknowledged.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from kvstore.backup.file import Header, Part
from kvstore.ports import Clock
from kvstore.protocol import Natural, NoArguments, Outcome, Record, Reply, Request, Verb, encode
from kvstore.replication.plugin import Context, Mode, Restorable
from kvstore.replication.strong.mode import StrongMode
from kvstore.settings import Settings
from kvstore.state.catalog import Caller
from kvstore.storage.store import EVERYTHING, Rows, Store
from kvstore_client.errors import Unsupported

CHANNEL = "backup"
BEGIN, READ = "backup_begin", "backup_read"

_MOST_BACKUPS = 4
_MOST_ROWS_PER_PART = 2000
_ASK_AGAIN_TICKS = 5
_AWAIT_EVERYONE_TICKS = 40
_GIVE_UP_TICKS = 120
_YIELD_TICKS = 100
_IDLE_TICKS = 1200

Marks = dict[str, bytes]
"""By mode, for each that can vouch for its data."""


class _Ask(Record, tag="ask"):
    backup: int


class _Answer(Record, tag="answer"):
    backup: int
    marks: Marks
    index: int | None
    """From the leader alone."""


class _Read(Record):
    backup: Natural
    number: Natural


_BEGIN = Verb.of(NoArguments, writes=False, joins=False)
_READ = Verb.of(_Read, writes=False, joins=False)
_decode = msgspec.msgpack.Decoder(_Ask | _Answer).decode


@dataclass
class _Gathering:
    reply: Reply
    marks: dict[str, Marks] = field(default_factory=dict)
    index: int | None = None
    ticks: int = 0


@dataclass
class _Stream:
    parts: Iterator[bytes]
    store: Store
    number: int = -1
    last: bytes | None = b""
    """Kept in case the reply is lost. None is the end."""
    idle_ticks: int = 0


class Source:
    def __init__(self, context: Context, strong: StrongMode, modes: Mapping[str, Mode]) -> None:
        self._context = context
        self._id = context.settings.node_id
        self._strong = strong
        self._modes = modes
        self._gatherings: dict[int, _Gathering] = {}
        self._streams: dict[int, _Stream] = {}

    def begin(self, request: Request, caller: Caller, reply: Reply) -> None:
        """Answers with the backup's id and its encoded header."""
        caller.require_admin()
        _BEGIN.decode(request.operations)
        if self._is_full():  # perhaps with those of commands that were interrupted
            self._forget(lambda stream: stream.last is None or stream.idle_ticks > _YIELD_TICKS)
        if self._is_full():
            reply(Outcome.retry(f"{self._id} is serving {_MOST_BACKUPS} other backups"))
        else:
            self._gatherings[self._context.random.getrandbits(63)] = _Gathering(reply)

    def read(self, request: Request, caller: Caller, reply: Reply) -> None:
        """Answers with an encoded part, or with None after the last."""
        caller.require_admin()
        (read,) = _READ.decode(request.operations)
        stream = self._streams.get(read.backup)
        if stream is None or self._is_stale(stream) or read.number - stream.number not in (0, 1):
            # The client tries each node in turn, and so comes back to the right one if it is there.
            reply(Outcome.retry("the node that was serving the backup has lost it"))
            return
        if read.number > stream.number:
            stream.number, stream.last = read.number, next(stream.parts, None)
        stream.idle_ticks = 0
        reply(Outcome(results=[stream.last]))

    def receive(self, sender: str, raw: Raw) -> None:
        self._on_message(sender, _decode(raw))

    def tick(self) -> None:
        for stream in self._streams.values():
            stream.idle_ticks += 1
        self._forget(lambda stream: stream.idle_ticks > _IDLE_TICKS or self._is_stale(stream))
        for backup, gathering in list(self._gatherings.items()):
            if outcome := self._advance(backup, gathering):
                del self._gatherings[backup]
                gathering.reply(outcome)

    def _is_full(self) -> bool:
        return len(self._streams) + len(self._gatherings) >= _MOST_BACKUPS

    def _forget(self, unwanted: Callable[[_Stream], bool]) -> None:
        self._streams = {key: each for key, each in self._streams.items() if not unwanted(each)}

    def _is_stale(self, stream: _Stream) -> bool:
        """Installing a snapshot closes the engine that the cursor reads."""
        return stream.store is not self._strong.state.store

    def _send(self, member: str, message: _Ask | _Answer) -> None:
        if member == self._id:
            self._on_message(member, message)
        else:
            self._context.channel.send(member, message)

    def _on_message(self, sender: str, message: _Ask | _Answer) -> None:
        if isinstance(message, _Ask):
            self._answer(sender, message.backup)
        elif gathering := self._gatherings.get(message.backup):
            # The first of each, because under load the latest stays ahead.
            gathering.marks[sender] = message.marks | gathering.marks.get(sender, {})
            gathering.index = gathering.index or message.index

    def _answer(self, asker: str, backup: int) -> None:
        marks = _marks_of(self._modes)

        def send(leading: bool) -> None:
            self._send(asker, _Answer(backup, marks, self._strong.applied if leading else None))

        if leadership := self._strong.raft.leadership:
            leadership.reads.confirm(send)
        else:
            send(False)

    def _advance(self, backup: int, gathering: _Gathering) -> Outcome | None:
        if gathering.ticks % _ASK_AGAIN_TICKS == 0:
            for member in self._strong.raft.members.members:
                self._send(member, _Ask(backup))
        gathering.ticks += 1
        try:
            obstacle = self._obstacle(gathering)
        except Unsupported as error:
            return Outcome.refused(error)
        if obstacle is not None:
            return Outcome.retry(obstacle) if gathering.ticks > _GIVE_UP_TICKS else None
        caveats = [
            f"{member} could not vouch for {name} tables: any write that only it had is missing"
            for name in modes_in_use(self._strong, self._modes)
            for member in self._strong.raft.members.members
            if name not in gathering.marks.get(member, ())
        ]
        if caveats and gathering.ticks <= _AWAIT_EVERYONE_TICKS:
            return None
        settings, clock = self._context.settings, self._context.clock
        header, parts = open_backup(settings, clock, self._strong, self._modes, caveats)
        self._streams[backup] = _Stream(parts, self._strong.state.store)
        return Outcome(results=[(backup, encode(header))])

    def _obstacle(self, gathering: _Gathering) -> str | None:
        if gathering.index is None:
            return f"{self._id} has no leader; with a majority lost for good, use --offline"
        if self._strong.applied < gathering.index:
            return f"{self._id} is behind the leader"
        for name, mode in modes_in_use(self._strong, self._modes).items():
            marks = {member: own[name] for member, own in gathering.marks.items() if name in own}
            if mode.mark() is None:
                return f"{self._id} is still copying its {name} tables"
            on_majorities = self._modes[name].traits.checker == "linearizable"
            if on_majorities and not self._strong.raft.members.voters.is_met_by(marks):
                return f"too few nodes can vouch for the {name} tables"
            for member, mark in marks.items():
                if member != self._id and not mode.has_reached(member, mark):
                    return f"{self._id} lacks writes to {name} tables that {member} has"
        return None


def _marks_of(modes: Mapping[str, Mode]) -> Marks:
    marks = {name: mode.mark() for name, mode in modes.items() if isinstance(mode, Restorable)}
    return {name: mark for name, mark in marks.items() if mark is not None}


def modes_in_use(strong: StrongMode, modes: Mapping[str, Mode]) -> dict[str, Restorable]:
    """Those besides strong that have a table."""
    tables = {table.mode: table for table in strong.state.catalog.tables.values()}
    in_use: dict[str, Restorable] = {}
    for name in sorted(tables.keys() - {"strong"}):
        if not isinstance(mode := modes.get(name), Restorable):
            why = "is not installed here" if mode is None else "offers no backup"
            raise Unsupported(f"cannot back up {tables[name].name}: its mode, {name}, {why}")
        in_use[name] = mode
    return in_use


def open_backup(
    settings: Settings,
    clock: Clock,
    strong: StrongMode,
    modes: Mapping[str, Mode],
    caveats: list[str],
) -> tuple[Header, Iterator[bytes]]:
    """The encoded parts show every mode as it is at this call."""
    state = strong.state
    state.commit()
    cursors = {"strong": state.store.scan(*EVERYTHING)}
    cursors |= {name: mode.dump() for name, mode in modes_in_use(strong, modes).items()}
    position, now_ms = state.position, int(clock.wall() * 1000)
    place = (position.term, position.index, position.revision)
    header = Header(settings.cluster_id, settings.node_id, now_ms, *place, list(cursors), caveats)
    return header, _parts(cursors, settings.tuning.message_bytes)


def _parts(cursors: Mapping[str, Rows], most_bytes: int) -> Iterator[bytes]:
    for name, cursor in cursors.items():
        rows, size_bytes = [], 0
        for pair in cursor:
            rows.append(pair)
            size_bytes += len(pair[0]) + len(pair[1])
            if size_bytes >= most_bytes or len(rows) == _MOST_ROWS_PER_PART:
                yield encode(Part(name, rows))
                rows, size_bytes = [], 0
        yield encode(Part(name, rows))
