"""What is stored for a topic, and where.

All of a topic's rows share a prefix, and so do a group's, so that dropping either is one range.
A dropped range may linger on one replica longer than on another. So nothing under a prefix is
read before the topic's own row has shown that its owner still exists.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from kvstore.ports import KeyRange
from kvstore.protocol import Record
from kvstore.state import keys
from kvstore.state.core import GroupId, State
from kvstore.state.retry import Schedule

DEFAULT_VISIBILITY_MS = 30_000
INLINE_BYTES = 512
# Touching one message rewrites its whole bundle, which these two keep near 10 KB.
_BUNDLE_LENGTH = 16

# Under a topic. Its own row comes just after BUNDLE, where it stops a scan of those.
BODY = b"b"  # + message id, for a body too large to go in its bundle
GROUP = b"g"  # + group id + one of the kinds below
HALF = b"h"  # + the half message's id
LAST_WITH_KEY = b"k"  # + ordering key, or the hash of a long one
BUNDLE = b"p"  # + message id // _BUNDLE_LENGTH
_SELF = b"q"

# Under a group, each with a number. WAKE and SWEEP name timers only.
CLAIM = b"c"
DEAD = b"d"
QUEUE = b"q"  # 0 holds its two ends, and the rest are the chunks between them
SWEEP = b"s"
WAKE = b"w"

_IN_TOPIC = struct.Struct(">cQcQ")
IN_GROUP = struct.Struct(">cQcQcQ")

Decision = Literal["undecided", "committed", "rolled_back"]
Queued = tuple[int, int]
"""A message's id and size."""


class Push(Record):
    url: str
    secret: str


class Group(Record):
    id: int
    first_id: int
    """It gets the messages from this one on."""
    name: str = ""
    """Empty for the stand-in that keeps a topic's messages for its first group."""
    visibility_ms: int = DEFAULT_VISIBILITY_MS
    schedule: Schedule = msgspec.field(default_factory=Schedule)
    push: Push | None = None
    unfinished: int = 0
    ready: int = 0
    claimed: int = 0
    dead: int = 0

    @property
    def namespace(self) -> str:
        return self.name.partition(".")[0]


class Topic(Record):
    id: int
    name: str
    max_messages: int
    max_bytes: int
    first_id: int
    next_id: int
    oldest_id: int
    """No message below this is left."""
    holds_halves: bool = False
    count: int = 0
    size_bytes: int = 0
    last_number: int = 0
    """Groups and claims are numbered from this."""
    groups: dict[int, Group] = {}
    subscribers: list[str] = []
    publishers: list[str] = []
    holds_steps: bool = False
    reserved: dict[str, tuple[int, int]] = {}
    """The count and size of each namespace's undecided half messages that are bound for it."""

    @property
    def internal(self) -> bool:
        """Its messages are not published or acknowledged directly, and may be withdrawn."""
        return self.holds_halves or self.holds_steps

    def new_number(self) -> int:
        self.last_number += 1
        return self.last_number


class Body(Record):
    """Never changes, and goes to consumers as it is stored."""

    value: bytes
    key: bytes
    headers: dict[str, str]
    published_ms: int


class Progress(Record):
    groups: dict[int, int]
    """Those that have not finished it, each with its count of failed attempts."""
    producer: int
    size_bytes: int
    key: bytes
    """Its ordering key as LAST_WITH_KEY has it."""
    not_before_ms: int
    body: bytes
    """If it is small."""
    next_with_key: int = 0
    takes: int = 0
    """How often a consumer has had it. Kept only for the coordinator's commands."""


class Bundle(Record):
    """Neighbours mostly come and go together, so they share the cost of a row in the engine.

    It is held in `state.records`: during an entry, changing a `Progress` changes what is stored.
    """

    messages: dict[int, Progress]


class Queue(Record):
    front: list[Queued] = []
    back: list[Queued] = []
    first_chunk: int = 1
    next_chunk: int = 1


class Claim(Record):
    owner: int
    timer_ms: int
    deadlines_ms: dict[int, int]
    """For each message that is not settled yet."""


class DeadLetter(Record):
    attempts: int
    error: str


class Half(Record):
    decision: Decision
    message_id: int = 0
    """While undecided, in the producer's own topic. Once committed, in the target."""
    target_id: int = 0
    delay_ms: int = 0
    size_bytes: int = 0


decode_body = msgspec.msgpack.Decoder(Body).decode
decode_queue = msgspec.msgpack.Decoder(Queue).decode
decode_chunk = msgspec.msgpack.Decoder(list[Queued]).decode
decode_claim = msgspec.msgpack.Decoder(Claim).decode
decode_dead_letter = msgspec.msgpack.Decoder(DeadLetter).decode
decode_half = msgspec.msgpack.Decoder(Half).decode
_decode_bundle = msgspec.msgpack.Decoder(Bundle).decode
_decode_topic = msgspec.msgpack.Decoder(Topic).decode


def prefix_of(topic_id: int) -> bytes:
    return keys.TOPIC + keys.number(topic_id)


def topic_key(topic_id: int) -> bytes:
    return _IN_TOPIC.pack(keys.TOPIC, topic_id, _SELF, 0)


def message_key(topic: Topic, kind: bytes, message_id: int) -> bytes:
    return _IN_TOPIC.pack(keys.TOPIC, topic.id, kind, message_id)


def group_key(topic: Topic, group_id: int, kind: bytes, number: int) -> bytes:
    return IN_GROUP.pack(keys.TOPIC, topic.id, GROUP, group_id, kind, number)


def push_key(topic_id: int, group_id: int) -> bytes:
    return keys.PUSH_GROUP + keys.number(topic_id) + keys.number(group_id)


def range_of_group(topic: Topic, group: Group) -> KeyRange:
    return message_key(topic, GROUP, group.id), message_key(topic, GROUP, group.id + 1)


def last_number_in(key: bytes) -> int:
    return int.from_bytes(key[-8:])


def topic_by_id(state: State, topic_id: int) -> Topic | None:
    return state.records.get(topic_key(topic_id), _decode_topic)


def group_by_id(state: State, group_id: GroupId) -> tuple[Topic, Group] | None:
    topic = topic_by_id(state, group_id[0])
    group = topic and topic.groups.get(group_id[1])
    return (topic, group) if topic and group else None


def topic_named(state: State, name: str) -> Topic | None:
    row = state.store.get(keys.TOPIC_NAME + name.encode())
    return None if row is None else topic_by_id(state, int.from_bytes(row))


def topics_named(state: State, prefix: str) -> list[Topic]:
    low = keys.TOPIC_NAME + prefix.encode()
    ids = [int.from_bytes(row) for _, row in state.store.scan(low, low + b"\xff")]
    return [topic for topic_id in ids if (topic := topic_by_id(state, topic_id))]


def add_progress(state: State, topic: Topic, message_id: int, progress: Progress) -> None:
    key = _bundle_key(topic, message_id)
    if (bundle := state.records.get(key, _decode_bundle)) is None:
        state.records.add(key, Bundle({message_id: progress}))
    else:
        bundle.messages[message_id] = progress


def remove_progress(state: State, topic: Topic, message_id: int) -> None:
    key = _bundle_key(topic, message_id)
    bundle = state.records.get(key, _decode_bundle)
    assert bundle is not None
    del bundle.messages[message_id]
    if not bundle.messages:
        state.records.delete(key)


def progress_of(state: State, topic: Topic, message_id: int) -> Progress | None:
    bundle = state.records.get(_bundle_key(topic, message_id), _decode_bundle)
    return None if bundle is None else bundle.messages.get(message_id)


def body_of(state: State, topic: Topic, message_id: int, known: Progress | None = None) -> bytes:
    """Of a message that is known to be unfinished."""
    progress = known or progress_of(state, topic, message_id)
    assert progress is not None
    row = progress.body or state.store.get(message_key(topic, BODY, message_id))
    assert row is not None
    return row


def unfinished_among(
    state: State, topic: Topic, ids: Iterable[int]
) -> Iterator[tuple[int, Progress]]:
    """Between entries, this decodes a bundle once for each run of its messages."""
    bundle = None
    for message_id in ids:
        if bundle is None or message_id not in bundle.messages:
            bundle = state.records.get(_bundle_key(topic, message_id), _decode_bundle)
        if bundle is not None and message_id in bundle.messages:
            yield message_id, bundle.messages[message_id]


def unfinished_from(state: State, topic: Topic, first_id: int) -> Iterator[tuple[int, Progress]]:
    """In order. It may miss those that the current entry has published."""
    low = _bundle_key(topic, max(first_id, topic.oldest_id))
    for key, _ in state.store.scan(low, topic_key(topic.id)):
        if (bundle := state.records.get(key, _decode_bundle)) is not None:
            yield from [each for each in bundle.messages.items() if each[0] >= first_id]


def _bundle_key(topic: Topic, message_id: int) -> bytes:
    return _IN_TOPIC.pack(keys.TOPIC, topic.id, BUNDLE, message_id // _BUNDLE_LENGTH)


def first_free_id(state: State) -> int:
    """Above every dropped topic's, so that an old id never names a successor's message."""
    return int.from_bytes(state.store.get(keys.FIRST_MESSAGE_ID) or b"\1")
