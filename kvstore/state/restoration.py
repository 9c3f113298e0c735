"""What a restored cluster knows of its backup, and how it gets ahead of the cluster that it was.

The old cluster went on issuing numbers after the backup, and so may any earlier restore of it.
Nothing records how far they got. But none can have counted as fast as `floor_at` rises, so the
first entry raises every counter to the floor of its own time, which a majority's clocks agree on.
"""

import msgspec

from kvstore.protocol import Outcome, Record, Request, encode
from kvstore.state import keys
from kvstore.state.core import Position, State
from kvstore.state.topics import rows as topics
from kvstore_client import wire
from kvstore_client.errors import Restored

# Counters stay below 2**53, which JSON carries exactly, until the year 2094.
_EPOCH_MS = 1_735_689_600_000  # the start of 2025
_NUMBERS_PER_MS = 4096


class Restoration(Record):
    digest: bytes
    cluster_id: str
    taken_ms: int
    """When the backup was taken, by the wall clock."""
    position: Position
    """The old cluster's, then."""
    floor: int = 0
    """The revision that this cluster went on from, once it has."""

    @property
    def wall_offset_ms(self) -> int:
        """Cluster time minus wall time. The backup's age counts as time spent switched off."""
        return self.position.time_ms - self.taken_ms


_decode = msgspec.msgpack.Decoder(Restoration).decode


def floor_at(wall_ms: int) -> int:
    return max(wall_ms - _EPOCH_MS, 0) * _NUMBERS_PER_MS


def of(state: State) -> Restoration | None:
    row = state.store.get(keys.RESTORATION)
    return None if row is None else _decode(row)


def first_position(old: Position) -> Position:
    """No leader has term 0, so this comes before every entry of the new cluster."""
    return msgspec.structs.replace(old, index=1, term=0)


def is_pending(position: Position) -> bool:
    return position.term == 0 and position.index > 0


def leap(state: State) -> None:
    restoration, position = of(state), state.position
    assert restoration is not None
    floor = floor_at(position.time_ms - restoration.wall_offset_ms)
    restoration.floor = position.revision = max(floor, position.revision + 1)
    state.store.put(keys.RESTORATION, encode(restoration))
    state.catalog.last_id = max(floor, state.catalog.last_id)
    state.catalog.new_id()
    first_id = topics.first_free_id(state)
    state.store.put(keys.FIRST_MESSAGE_ID, keys.number(max(floor, first_id)))
    for topic in topics.topics_named(state, ""):
        topic.next_id = max(floor, topic.next_id)
        topic.last_number = max(floor, topic.last_number)


def require_position_kept(state: State, revision: int) -> None:
    """For a watcher."""
    if (restoration := of(state)) and revision < restoration.floor:
        raise Restored(
            f"revision {revision} is from before the cluster was restored from a backup; "
            "read the keys again and watch from there"
        )


def refusal_of_lost_session(state: State, request: Request) -> Outcome | None:
    """For a session read of a strong table."""
    if request.read == wire.SESSION and request.seen and (restoration := of(state)):
        for seen in (request.seen.get(wire.SEEN_REVISION, 0), request.seen.get(wire.SEEN_GIVEN, 0)):
            if restoration.position.revision < seen < restoration.floor:
                return lost_session({wire.SEEN_REVISION: seen})
    return None


def lost_session(positions: dict[int, int]) -> Outcome:
    """The client forgets these positions and its cache, so only an old token is refused twice."""
    reason = (
        "this session is from another cluster, or from before this one was restored from a "
        "backup; what it saw may be gone, so read again and drop older session tokens"
    )
    return Outcome((Restored.code, reason), seen=positions)
