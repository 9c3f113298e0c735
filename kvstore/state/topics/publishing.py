"""The ways that a message is published: alone, as a step among writes, and by change capture."""

from typing import Annotated

from msgspec import Meta

from kvstore.protocol import Name, Record, Value, encode
from kvstore.state import keys
from kvstore.state.catalog import Caller, Table
from kvstore.state.core import Answer, Call, State
from kvstore.state.topics import access, chains, consuming, flow, rows
from kvstore.state.topics.consuming import Held, Receipt
from kvstore.state.topics.rows import Body, Topic
from kvstore_client import limits
from kvstore_client.chains import CHAIN_HEADER
from kvstore_client.errors import DeliveryExpired, Invalid
from kvstore_client.wire import ROW_HEADER_BYTES

_NOTHING = encode(None)

HeaderText = Annotated[str, Meta(max_length=limits.MAX_HEADER_LENGTH)]


class Publish(Record, tag="publish"):
    key: Annotated[bytes, Meta(max_length=limits.MAX_KEY_BYTES)]
    """The ordering key, or nothing."""
    value: Value
    headers: Annotated[dict[HeaderText, HeaderText], Meta(max_length=limits.MAX_HEADERS)]
    delay_ms: Annotated[int, Meta(ge=0, le=limits.MAX_DELAY_SECONDS * 1000)]

    @property
    def size_bytes(self) -> int:
        headers_bytes = len(encode(self.headers)) if self.headers else 0
        return len(self.key) + len(self.value) + headers_bytes

    def body(self, state: State) -> Body:
        return Body(self.value, self.key, self.headers, state.position.time_ms)


class Ack(Record, tag="ack"):
    receipt: Receipt


class Reply(Ack, tag="reply"):
    """Acknowledges a command of the coordinator's. With an error, the step refuses."""

    value: Annotated[bytes, Meta(min_length=1, max_length=limits.MAX_WORKFLOW_VALUE_BYTES)]
    error: Annotated[str, Meta(max_length=limits.MAX_ERROR_LENGTH)] | None = None


MessageStep = Publish | Ack | Reply


def publish(call: Call, operation: tuple[Name, Publish]) -> int:
    state, (name, message) = call.state, operation
    topic = call.found.get(name)
    if topic is None:
        topic = call.found[name] = access.reach_to_publish(state, call.caller, name)
    flow.require_room(topic, 1, message.size_bytes)
    chains.admit(state, call.caller, message.headers)
    return chains.append(state, call.caller, topic, message.body(state), message.delay_ms)


class MessageDraft:
    """The messages of an atomic write or a transaction: all checked, and only then applied."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._published: list[tuple[Topic, Caller, Publish]] = []
        self._chained: dict[str, int] = {}
        self._added: dict[int, tuple[int, int]] = {}
        self._answers: list[Answer] = []
        self._acknowledged: dict[Receipt, Held] = {}

    def publish(self, caller: Caller, topic: Topic, message: Publish) -> int:
        """The id that it will have."""
        count, size_bytes = self._added.get(topic.id, (0, 0))
        added = self._added[topic.id] = (count + 1, size_bytes + message.size_bytes)
        flow.require_room(topic, *added)
        if (chain := message.headers.get(CHAIN_HEADER)) is not None:
            ahead = self._chained.get(chain, 0)
            chains.admit(self._state, caller, message.headers, ahead)
            self._chained[chain] = ahead + 1
        self._published.append((topic, caller, message))
        return topic.next_id + count

    def acknowledge(self, caller: Caller, step: Ack) -> None:
        receipt = step.receipt
        held = consuming.require_held(self._state, caller, receipt)
        if receipt in self._acknowledged:
            raise DeliveryExpired("the delivery is acknowledged twice")
        if isinstance(step, Reply):
            self._answers.append(_answer(self._state, held, step))
        else:
            access.require_plain(held.topic)
        self._acknowledged[receipt] = held

    def write(self) -> None:
        state = self._state
        for held in self._acknowledged.values():
            consuming.finish(state, held)
        state.answers += self._answers
        for topic, producer, message in self._published:
            chains.append(state, producer, topic, message.body(state), message.delay_ms)


def reply(call: Call, step: Reply) -> None:
    draft = MessageDraft(call.state)
    draft.acknowledge(call.caller, step)
    draft.write()


def _answer(state: State, held: Held, step: Reply) -> Answer:
    topic, message_id = held.topic, held.message_id
    if not topic.holds_steps:
        raise Invalid("only a command of a workflow takes a reply")
    progress = rows.progress_of(state, topic, message_id)
    if progress is None:
        raise DeliveryExpired("the coordinator has given up on this command")
    command = (flow.subject_of(state, topic, message_id, progress), topic.id, message_id)
    if step.error is None:
        return Answer(*command, "done", progress.takes > 1, step.value)
    return Answer(*command, "refused", progress.takes > 1, error=step.error)


def require_room_for_changes(state: State, table: Table) -> None:
    """Asked before a write. So a topic may pass its limit by one batch, and by expiries."""
    topic = rows.topic_by_id(state, table.topic_id)
    assert topic is not None
    flow.require_room(topic)


def capture_changes(state: State, first: int) -> None:
    """Publishes what the entry has done to captured tables, from its change number `first` on."""
    for key, row, revision in state.changes[first:]:
        table = state.catalog.tables_by_id.get(keys.number_in(key))
        if table is not None and table.topic_id:
            topic = rows.topic_by_id(state, table.topic_id)
            assert topic is not None
            change = "put" if row else "delete"
            headers = {"table": table.name, "change": change, "revision": str(revision)}
            value, own_key = row[ROW_HEADER_BYTES:] or _NOTHING, key[keys.DATA_PREFIX_BYTES :]
            body = Body(value, own_key, headers, state.position.time_ms)
            flow.append(state, topic, table.namespace_id, body)
