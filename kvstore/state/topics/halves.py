"""Half messages, for producers whose data is in another database.

A producer group is a topic of its own with one group, and an undecided half is a delayed message
there. So a check-back is a delivery, counted only when a producer takes it, and a parked half is a
dead letter. One row for each half holds its decision, and the first decision is final.
"""

from typing import Annotated

from msgspec import Meta

from kvstore.protocol import Name, Record, encode
from kvstore.state.core import Call, State
from kvstore.state.topics import access, chains, flow, managing, rows
from kvstore.state.topics.publishing import Publish
from kvstore.state.topics.rows import Half, Topic
from kvstore_client import limits
from kvstore_client.errors import AlreadyDecided, NotFound

DECISION_KEPT_MS = 7 * 24 * 60 * 60 * 1000

HalfId = Annotated[str, Meta(min_length=1, max_length=limits.MAX_IDEMPOTENCY_KEY_BYTES)]


class Prepare(Record):
    producer: Name
    id: HalfId
    topic: Name
    message: Publish
    check_after_ms: Annotated[int, Meta(ge=1, le=limits.MAX_DELAY_SECONDS * 1000)]


class Decide(Record):
    producer: Name
    id: HalfId
    commit: bool


def prepare_half(call: Call, operation: Prepare) -> None:
    state, message = call.state, operation.message
    own = _own_topic(call, operation.producer)
    key, half = _find(state, own, operation.id)
    if half is not None:
        if half.decision != "undecided":
            raise _already(operation.id, half)
        return
    target = access.reach_to_publish(state, call.caller, operation.topic)
    flow.require_room(target, 1, message.size_bytes)
    flow.require_room(own, 1, message.size_bytes)
    chains.admit(state, call.caller, message.headers)
    body = message.body(state)
    # The producer's own headers are kept apart from these two by a leading space.
    body.headers = {"id": operation.id, "topic": target.name} | {
        f" {name}": text for name, text in message.headers.items()
    }
    message_id = flow.append(state, own, call.caller.id, body, operation.check_after_ms)
    half = Half("undecided", message_id, target.id, message.delay_ms, message.size_bytes)
    state.store.put(key, encode(half))
    _reserve(state, own, half, +1)


def decide_half(call: Call, operation: Decide) -> int | None:
    """The message's id, if it is committed. Room was reserved when it was prepared."""
    state, own = call.state, _own_topic(call, operation.producer)
    key, half = _find(state, own, operation.id)
    decided = Half("committed" if operation.commit else "rolled_back")
    if half is not None and half.decision != "undecided":
        if half.decision != decided.decision:
            raise _already(operation.id, half)
        return half.message_id or None
    if operation.commit:
        if half is None:
            raise NotFound(f"no half message {operation.id!r} has been prepared")
        target = access.reach_again_to_publish(state, call.caller, half.target_id)
        state.allow_rewriting(half.size_bytes)
        body = rows.decode_body(rows.body_of(state, own, half.message_id))
        body.headers = {name[1:]: text for name, text in body.headers.items() if name[0] == " "}
        body.published_ms = state.position.time_ms
        decided.message_id = chains.append(state, call.caller, target, body, half.delay_ms)
    if half is not None:  # without one, the decision still bars a prepare that comes late
        flow.withdraw(state, own, half.message_id)
        _reserve(state, own, half, -1)
    state.store.put(key, encode(decided))
    state.set_timer(key, state.deadline(DECISION_KEPT_MS))
    return decided.message_id or None


def _reserve(state: State, own: Topic, half: Half, change: int) -> None:
    """The target may have gone, or have cancelled the reservation along with the grant."""
    if target := rows.topic_by_id(state, half.target_id):
        namespace = own.name.partition(".")[0]
        count, size_bytes = target.reserved.pop(namespace, (0, 0))
        if count + change > 0:
            size_bytes = max(0, size_bytes + change * half.size_bytes)
            target.reserved[namespace] = (count + change, size_bytes)


def _own_topic(call: Call, producer: str) -> Topic:
    return access.reach(call.state, call.caller, producer + managing.HALVES, "own")


def _find(state: State, own: Topic, half_id: str) -> tuple[bytes, Half | None]:
    key = rows.prefix_of(own.id) + rows.HALF + half_id.encode()
    row = state.store.get(key)
    return key, None if row is None else rows.decode_half(row)


def _already(half_id: str, half: Half) -> AlreadyDecided:
    decision = half.decision.replace("_", " ")
    return AlreadyDecided(f"the half message {half_id!r} has already been {decision}")
