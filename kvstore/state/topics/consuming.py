"""Taking messages and settling them.

What one call takes is one claim, with one timer. A receipt names the claim and the message, and
is good only while the message is in it, so a consumer that has timed out can settle nothing.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from kvstore.protocol import Name, Natural, Record
from kvstore.state.catalog import Caller
from kvstore.state.core import Call, State
from kvstore.state.retry import Gap
from kvstore.state.topics import access, flow, queues, rows
from kvstore.state.topics.rows import CLAIM, Claim, Group, Topic
from kvstore_client import limits
from kvstore_client.errors import DeliveryExpired, Invalid, KVStoreError

_TAKEN_BYTES = 1 * limits.MIB

Count = Annotated[int, Meta(ge=1, le=limits.MAX_BATCH_OPERATIONS)]
Visibility = Annotated[int, Meta(ge=1, le=limits.MAX_VISIBILITY_SECONDS * 1000)]
Receipt = tuple[Natural, Natural, Natural, Natural]
"""The ids of the topic, the group, the claim and the message."""
Taken = tuple[int, int, int, bool]
"""The ids of the topic, the group and the claim, and whether more messages are ready."""


class NamedGroup(Record):
    topic: Name
    group: Name


class Take(NamedGroup):
    most: Count
    visibility_ms: Visibility | None = None


class AckMany(Record):
    receipts: Annotated[list[Receipt], Meta(max_length=limits.MAX_BATCH_OPERATIONS)]


class Fail(Record):
    receipt: Receipt
    how: Literal["retry", "reject", "release"]
    error: Annotated[str, Meta(max_length=limits.MAX_ERROR_LENGTH)] = ""
    gap_ms: Gap | None = None


class Extend(Record):
    receipt: Receipt
    visibility_ms: Visibility | None = None


class DeadLetters(NamedGroup):
    ids: Annotated[list[Natural], Meta(max_length=limits.MAX_BATCH_OPERATIONS)]


class Held(Struct, gc=False):
    topic: Topic
    group: Group
    claim: Claim
    claim_key: bytes
    message_id: int


def take(call: Call, operation: Take) -> Taken:
    """The session keeps this outcome, so it holds no bodies. The leader adds them."""
    state = call.state
    topic, group = access.reach_group(state, call.caller, operation.topic, operation.group)
    if group.push is not None and call.caller.namespace is not None:
        raise Invalid(f"the group {group.name!r} is pushed to, so it cannot be received from")
    ids = queues.pop(state, topic, group, operation.most, _TAKEN_BYTES)
    if topic.internal:  # those that were decided or withdrawn while they queued
        unfinished = dict(rows.unfinished_among(state, topic, ids))
        ids = list(unfinished)
        queues.skip_withdrawn(state, topic, group)
        for progress in unfinished.values() if topic.holds_steps else ():
            progress.takes += 1
    claim_id = 0
    if ids:
        claim_id = topic.new_number()
        deadline_ms = state.deadline(operation.visibility_ms or group.visibility_ms)
        key = rows.group_key(topic, group.id, CLAIM, claim_id)
        state.records.add(key, Claim(call.caller.id, deadline_ms, dict.fromkeys(ids, deadline_ms)))
        state.set_timer(key, deadline_ms)
        group.claimed += len(ids)
    return topic.id, group.id, claim_id, group.ready > 0


def ack(call: Call, receipt: Receipt) -> None:
    held = require_held(call.state, call.caller, receipt)
    access.require_plain(held.topic)
    finish(call.state, held)


def ack_many(call: Call, operation: AckMany) -> list[int]:
    """The positions of those that could not be acknowledged. The rest are."""
    state, refused = call.state, []
    held, held_claim = None, None
    for position, receipt in enumerate(operation.receipts):
        # Most share their claim with the one before, which then need not be looked up again.
        if held is not None and receipt[:3] == held_claim and _holds(state, held.claim, receipt[3]):
            held.message_id = receipt[3]
        else:
            try:
                found = require_held(state, call.caller, receipt)
                access.require_plain(found.topic)
            except KVStoreError:
                refused.append(position)
                continue
            held, held_claim = found, receipt[:3]
        finish(state, held)
    return refused


def fail(call: Call, operation: Fail) -> None:
    state = call.state
    held = require_held(state, call.caller, operation.receipt)
    topic, group, message_id = held.topic, held.group, held.message_id
    _let_go(state, held)
    if operation.how == "release":
        flow.offer_by_id(state, topic, group, message_id)
    else:
        gap_ms, for_good = operation.gap_ms or 0, operation.how == "reject"
        flow.fail(
            state, topic, group, message_id, operation.error, gap_ms=gap_ms, for_good=for_good
        )


def extend(call: Call, operation: Extend) -> None:
    state = call.state
    held = require_held(state, call.caller, operation.receipt)
    deadline_ms = state.deadline(operation.visibility_ms or held.group.visibility_ms)
    held.claim.deadlines_ms[held.message_id] = deadline_ms
    if deadline_ms < held.claim.timer_ms:
        held.claim.timer_ms = deadline_ms
        state.set_timer(held.claim_key, deadline_ms)


def replay_dead_letters(call: Call, operation: DeadLetters) -> int:
    topic, group = _managed(call, operation)
    ids = [each for each in operation.ids if flow.unbury(call.state, topic, group, each)]
    for message_id in ids:
        flow.start_afresh(call.state, topic, group, message_id)
    return len(ids)


def drop_dead_letters(call: Call, operation: DeadLetters) -> int:
    topic, group = _managed(call, operation)
    access.require_plain(topic)
    ids = [each for each in operation.ids if flow.unbury(call.state, topic, group, each)]
    for message_id in ids:
        flow.finish(call.state, topic, group, message_id)
    return len(ids)


def require_held(state: State, caller: Caller, receipt: Receipt) -> Held:
    """Another namespace's receipt looks just like one that has timed out."""
    topic_id, group_id, claim_id, message_id = receipt
    topic = rows.topic_by_id(state, topic_id)
    if topic is not None and group_id in topic.groups:
        key = rows.group_key(topic, group_id, CLAIM, claim_id)
        claim = state.records.get(key, rows.decode_claim)
        if claim is not None and caller.id in (claim.owner, 0) and _holds(state, claim, message_id):
            return Held(topic, topic.groups[group_id], claim, key, message_id)
    raise DeliveryExpired("the delivery has timed out, or was settled already")


def finish(state: State, held: Held) -> None:
    _let_go(state, held)
    flow.finish(state, held.topic, held.group, held.message_id)


def time_out(state: State, topic: Topic, group: Group, key: bytes, timer_ms: int) -> int:
    """Returns how many messages it looked at."""
    claim = state.records.get(key, rows.decode_claim)
    if claim is None or claim.timer_ms != timer_ms:
        return 0
    deadlines_ms = list(claim.deadlines_ms.items())
    for message_id, deadline_ms in deadlines_ms:
        if deadline_ms <= state.position.time_ms:
            _let_go(state, Held(topic, group, claim, key, message_id))
            flow.fail(state, topic, group, message_id, "the visibility timeout passed")
    if claim.deadlines_ms:
        claim.timer_ms = min(claim.deadlines_ms.values())
        state.set_timer(key, claim.timer_ms)
    return len(deadlines_ms)


def _holds(state: State, claim: Claim, message_id: int) -> bool:
    return claim.deadlines_ms.get(message_id, 0) > state.position.time_ms


def _let_go(state: State, held: Held) -> None:
    del held.claim.deadlines_ms[held.message_id]
    held.group.claimed -= 1
    if not held.claim.deadlines_ms:
        state.records.delete(held.claim_key)


def _managed(call: Call, operation: NamedGroup) -> tuple[Topic, Group]:
    return access.reach_group(
        call.state, call.caller, operation.topic, operation.group, managing=True
    )
