"""Chains: which message followed from which, under a choreographed saga's global id.

A chain is one row, which expires a week after its last event. It only names its messages, whose
standing is read from their topics. Only the id's namespace can start it or read it, and only a
namespace that was sent one of its events can add to it. Any other claim to follow from an event
is dropped from the message, just as one for a chain that has expired.
"""

from typing import Any, NamedTuple

import msgspec

from kvstore.protocol import Name, Record, encode
from kvstore.state import keys
from kvstore.state.catalog import Caller
from kvstore.state.core import Call, State, deadline_of
from kvstore.state.topics import access, flow, listing, rows
from kvstore.state.topics.rows import Body, Topic
from kvstore_client import limits
from kvstore_client.chains import (
    CHAIN_HEADER,
    EVENT_HEADER,
    MAX_DEPTH,
    MAX_EVENTS,
    ChainTooLong,
    without_chain,
)
from kvstore_client.errors import WorkflowNotFound
from kvstore_client.wire import ROW_HEADER_BYTES

KEPT_MS = 7 * 24 * 60 * 60 * 1000


class NamedChain(Record):
    name: Name


class Event(Record):
    cause: int | None
    depth: int
    time_ms: int
    producer: int
    topic_id: int
    message_id: int


class _Place(NamedTuple):
    """Where a new event would go."""

    key: bytes
    events: list[Event]
    cause: int | None
    depth: int


_decode_events = msgspec.msgpack.Decoder(list[Event]).decode


def admit(state: State, caller: Caller, headers: dict[str, str], ahead: int = 0) -> None:
    """Before `append`. `ahead` counts the chain's messages that are admitted and not appended."""
    if (name := headers.get(CHAIN_HEADER)) is None:
        return
    if EVENT_HEADER not in headers:
        _require_own(state, caller, name)
    place = _place(state, caller, headers)
    if place and (place.depth > MAX_DEPTH or len(place.events) + ahead >= MAX_EVENTS):
        raise ChainTooLong(
            f"the chain {name!r} was stopped, as its events may be going round in a cycle: a "
            f"chain has at most {MAX_EVENTS} events, and {MAX_DEPTH} in a row"
        )


def append(state: State, caller: Caller, topic: Topic, body: Body, delay_ms: int) -> int:
    """Publishes a message, and records it in its chain if it has one. Never refuses."""
    if CHAIN_HEADER in body.headers:
        place = _place(state, caller, body.headers)
        # Half messages are admitted long before they get here, so there is room for some extra.
        if place is None or len(place.events) >= 2 * MAX_EVENTS:
            body.headers = without_chain(body.headers)
        else:
            key, events, cause, depth = place
            body.headers = body.headers | {EVENT_HEADER: str(len(events))}
            now_ms, revision = state.position.time_ms, state.position.revision
            events.append(Event(cause, depth, now_ms, caller.id, topic.id, topic.next_id))
            until_ms = max(deadline_of(state.store.get(key)), state.deadline(delay_ms + KEPT_MS))
            state.write(key, encode(events), revision, until_ms)
    return flow.append(state, topic, caller.id, body, delay_ms)


def describe_chain(call: Call, operation: NamedChain) -> tuple[str, list[tuple[Any, ...]]]:
    state, caller, name = call.state, call.caller, operation.name
    events = _load(state, _require_own(state, caller, name))
    if not events:
        raise WorkflowNotFound(f"there is no chain {name!r}")
    described = [
        (event.cause, event.time_ms - events[0].time_ms, *_describe(state, caller, event))
        for event in events
    ]
    states = [standing for *_, standing, _ in described]
    if "dead" in states or "no_subscriber" in states:
        return "stalled", described
    return "running" if "pending" in states else "finished", described


def _describe(state: State, caller: Caller, event: Event) -> tuple[Any, ...]:
    """The topic, the message's id, its state and its groups, as far as the caller may see them."""
    topic, message_id = rows.topic_by_id(state, event.topic_id), event.message_id
    if topic is None:
        return None, None, "finished", {}
    progress = rows.progress_of(state, topic, message_id)
    standing = listing.standing_of(state, topic, message_id, progress)
    states = [each for each, _ in standing.values()]
    overall = next((each for each in ("dead", "pending") if each in states), "finished")
    if progress and any(not topic.groups[n].name for n in progress.groups if n in topic.groups):
        overall = "no_subscriber"
    if not access.allows(topic, caller, "either"):
        return None, None, overall, {}
    groups = {}
    for group in topic.groups.values():
        manages = caller.reaches(topic.name) or caller.reaches(group.name)
        if group.name in standing and (manages or event.producer == caller.id):
            row = manages and state.store.get(
                rows.group_key(topic, group.id, rows.DEAD, message_id)
            )
            error = rows.decode_dead_letter(row).error if row else ""
            groups[group.name] = (*standing[group.name], error[:200])
    return topic.name, message_id, overall, groups


def _place(state: State, caller: Caller, headers: dict[str, str]) -> _Place | None:
    name, number = headers[CHAIN_HEADER], headers.get(EVENT_HEADER)
    if (key := _key(state, name)) is None:
        return None
    events = _load(state, key)
    if number is None:
        return _Place(key, events, None, 1) if caller.reaches(name) else None
    cause = int(number) if number.isascii() and number.isdigit() and len(number) < 9 else None
    if cause is None or cause >= len(events) or not _was_sent(state, caller, events[cause]):
        return None
    return _Place(key, events, cause, events[cause].depth + 1)


def _was_sent(state: State, caller: Caller, event: Event) -> bool:
    topic = rows.topic_by_id(state, event.topic_id)
    return topic is not None and any(
        group.first_id <= event.message_id and caller.reaches(group.name)
        for group in topic.groups.values()
    )


def _require_own(state: State, caller: Caller, name: str) -> bytes:
    caller.require_reach(limits.check_workflow_name(name))
    state.catalog.namespace(name.partition(".")[0])
    key = _key(state, name)
    assert key is not None
    return key


def _key(state: State, name: str) -> bytes | None:
    """By the namespace's id, so that a later namespace of the same name inherits nothing."""
    owner = state.catalog.namespaces.get(name.partition(".")[0])
    return None if owner is None else keys.CHAIN + keys.number(owner.id) + name.encode()


def _load(state: State, key: bytes) -> list[Event]:
    row = state.store.get(key)
    return [] if row is None else _decode_events(row[ROW_HEADER_BYTES:])
