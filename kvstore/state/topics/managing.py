"""Creating and dropping topics and groups, grants, and turning change capture on."""

import itertools
from typing import Annotated

from msgspec import Meta, structs

from kvstore.protocol import Name, Record
from kvstore.state import keys
from kvstore.state.catalog import Namespace
from kvstore.state.core import Call, State
from kvstore.state.retry import Attempts, Gaps
from kvstore.state.topics import access, endpoints, flow, rows
from kvstore.state.topics.consuming import NamedGroup, Visibility
from kvstore.state.topics.rows import Group, Push, Topic
from kvstore_client import limits
from kvstore_client.errors import AlreadyExists, Conflict, Invalid, TooLarge, Unsupported
from kvstore_client.limits import check_group_name, check_namespace_name, check_topic_name

HALVES = limits.HALVES_SUFFIX

_MOST_GRANTS = 256
_SWEPT_AT_ONCE = 500
_B64 = "[A-Za-z0-9+/]"

Limit = Annotated[int, Meta(ge=1, le=limits.MAX_INTEGER)]
Secret = Annotated[
    str, Meta(pattern=rf"\Awhsec_(?:{_B64}{{4}}){{8,21}}(?:{_B64}{{2}}==|{_B64}{{3}}=)?\Z")
]


class NamedTopic(Record):
    name: Name


class CreateTopic(NamedTopic):
    exist_ok: bool
    max_messages: Limit | None = None
    max_bytes: Limit | None = None


class GrantTopic(NamedTopic):
    namespace: Name
    subscribe: bool
    publish: bool


class PushTo(Record):
    url: endpoints.Url
    secret: Secret
    replaces_secret: bool


class Subscribe(NamedGroup):
    """None keeps a setting as it is."""

    visibility_ms: Visibility | None = None
    gaps_ms: Gaps | None = None
    max_attempts: Attempts | None = None
    push: PushTo | None = None


class Capture(Record):
    table: Name
    topic: Name | None


def create_topic(call: Call, operation: CreateTopic) -> None:
    """With `exist_ok`, the limits that are given replace those of a topic that exists."""
    name = check_topic_name(operation.name)
    call.caller.require_reach(name)
    topic = rows.topic_named(call.state, name)
    if topic is not None and not operation.exist_ok:
        raise AlreadyExists(f"the topic {name!r} already exists")
    topic = topic or _add_topic(call.state, name)
    topic.max_messages = operation.max_messages or topic.max_messages
    topic.max_bytes = operation.max_bytes or topic.max_bytes


def open_producer(call: Call, operation: Subscribe) -> None:
    name = check_topic_name(operation.topic) + HALVES
    call.caller.require_reach(name)
    topic = rows.topic_named(call.state, name) or _add_topic(call.state, name)
    (group,) = topic.groups.values()
    topic.holds_halves, group.name = True, operation.topic
    _configure(group, operation)


def drop_topic(call: Call, operation: NamedTopic) -> None:
    state = call.state
    topic = access.reach(state, call.caller, operation.name, "own")
    if topic.holds_steps and topic.count:
        raise Conflict(f"{topic.count} command(s) of workflows are unanswered")
    if topic.holds_halves and topic.count:
        raise Conflict(f"{topic.count} half message(s) are undecided; decide them first")
    for table in list(state.catalog.tables.values()):
        if table.topic_id == topic.id:
            state.catalog.save_table(structs.replace(table, topic_id=0))
    _remove_topic(state, topic)


def grant_topic(call: Call, operation: GrantTopic) -> None:
    """Goes by name, so that it tells the owner nothing of which namespaces exist."""
    topic = access.require_plain(access.reach(call.state, call.caller, operation.name, "own"))
    name = check_namespace_name(operation.namespace)
    if (operation.subscribe or operation.publish) and (
        len({name, *topic.subscribers, *topic.publishers}) > _MOST_GRANTS
    ):
        raise TooLarge(f"a topic can be granted to at most {_MOST_GRANTS} namespaces")
    _set_rights(topic, name, operation.subscribe, operation.publish)


def subscribe(call: Call, operation: Subscribe) -> str | None:
    """Creates the group or changes its settings. Returns the signing secret, if it pushes."""
    state, caller, push = call.state, call.caller, operation.push
    topic = access.require_plain(access.reach(state, caller, operation.topic, "subscribe"))
    name = access.full_name(topic, caller, check_group_name(operation.group))
    caller.require_reach(name)
    namespace = state.catalog.namespace(name.partition(".")[0]).name
    if push is not None:
        endpoints.require_allowed(state, namespace, push.url)
    group = access.group_named(topic, name)
    if group is None:
        group = access.group_named(topic, "") or _add_group(topic)
    elif (group.push is None) != (push is None):
        kind = "pulled from" if group.push is None else "pushed to"
        raise AlreadyExists(f"the group {name!r} exists, and is {kind}")
    group.name = name
    return _configure_delivery(state, topic, group, operation)


def open_steps(call: Call, operation: Subscribe, callers: list[str]) -> str | None:
    """The topic of one step's commands. Its publishers are those whose workflows may use it."""
    state, name = call.state, check_topic_name(operation.topic) + limits.STEPS_SUFFIX
    call.caller.require_reach(name)
    if operation.push is not None:
        endpoints.require_allowed(state, name.partition(".")[0], operation.push.url)
    topic = rows.topic_named(state, name) or _add_topic(state, name)
    (group,) = topic.groups.values()
    topic.holds_steps, topic.publishers, group.name = True, callers, operation.topic
    if operation.push is None:
        group.push = None
        state.store.delete(rows.push_key(topic.id, group.id))
    return _configure_delivery(state, topic, group, operation)


def _configure_delivery(
    state: State, topic: Topic, group: Group, operation: Subscribe
) -> str | None:
    _configure(group, operation)
    if (push := operation.push) is None:
        return None
    kept = None if push.replaces_secret else group.push
    group.push = Push(push.url, kept.secret if kept else push.secret)
    state.store.put(rows.push_key(topic.id, group.id), b"\0")
    state.readied[topic.id, group.id] = None
    return group.push.secret


def drop_group(call: Call, operation: NamedGroup) -> None:
    topic, group = access.reach_group(
        call.state, call.caller, operation.topic, operation.group, managing=True
    )
    _remove_group(call.state, access.require_plain(topic), group)


def capture(call: Call, operation: Capture) -> None:
    state, topic_id = call.state, 0
    table = state.catalog.reachable_table(call.caller, operation.table, False)
    if not table.uses_leader:
        raise Unsupported(f"only a strong table's changes can be captured, and {table.name} is not")
    if operation.topic is not None:
        if operation.topic.partition(".")[0] != table.name.partition(".")[0]:
            raise Invalid("a table's changes go to a topic of its own namespace")
        topic_id = access.reach_to_publish(state, call.caller, operation.topic).id
    if table.topic_id != topic_id:
        state.catalog.save_table(structs.replace(table, topic_id=topic_id))


def forget_namespace(state: State, namespace: Namespace) -> None:
    """So that a later namespace of the same name inherits nothing."""
    state.store.delete(endpoints.key_of(namespace.name))
    for topic in rows.topics_named(state, ""):
        if access.has_right(topic, namespace.name, "own"):
            _remove_topic(state, topic)
            continue
        _set_rights(topic, namespace.name, False, False)
        for group in list(topic.groups.values()):
            if group.namespace == namespace.name:
                _remove_group(state, topic, group)


def sweep(state: State, topic: Topic, group_id: int, first_id: int) -> int:
    """Strikes a dropped group off some messages, and sets a timer for the rest."""
    found = itertools.islice(rows.unfinished_from(state, topic, first_id), _SWEPT_AT_ONCE + 1)
    for examined, (message_id, progress) in enumerate(found):
        if examined == _SWEPT_AT_ONCE:
            _sweep_soon(state, topic, group_id, message_id)
        elif group_id in progress.groups:
            flow.strike_off(state, topic, group_id, message_id, progress)
    return _SWEPT_AT_ONCE


def _add_topic(state: State, name: str) -> Topic:
    namespace = state.catalog.namespace(name.partition(".")[0]).name
    low = keys.TOPIC_NAME + f"{namespace}.".encode()
    if sum(1 for _ in state.store.scan(low, low + b"\xff")) >= limits.MAX_TOPICS:
        raise TooLarge(f"a namespace can have at most {limits.MAX_TOPICS} topics")
    first_id = rows.first_free_id(state)
    room = (limits.DEFAULT_TOPIC_MESSAGES, limits.DEFAULT_TOPIC_BYTES)
    topic = Topic(state.new_revision(), name, *room, first_id, first_id, first_id)
    _add_group(topic)
    state.records.add(rows.topic_key(topic.id), topic)
    state.store.put(keys.TOPIC_NAME + name.encode(), keys.number(topic.id))
    return topic


def _remove_topic(state: State, topic: Topic) -> None:
    for group in topic.groups.values():
        state.store.delete(rows.push_key(topic.id, group.id))
    state.store.put(
        keys.FIRST_MESSAGE_ID, keys.number(max(topic.next_id, rows.first_free_id(state)))
    )
    state.store.delete(keys.TOPIC_NAME + topic.name.encode())
    state.records.delete(rows.topic_key(topic.id))
    state.store.drop_range((rows.prefix_of(topic.id), rows.prefix_of(topic.id + 1)))


def _add_group(topic: Topic) -> Group:
    if len(topic.groups) >= limits.MAX_GROUPS:
        raise TooLarge(f"a topic can have at most {limits.MAX_GROUPS} groups")
    group = Group(topic.new_number(), topic.next_id)
    topic.groups[group.id] = group
    return group


def _remove_group(state: State, topic: Topic, group: Group) -> None:
    del topic.groups[group.id]
    state.store.delete(rows.push_key(topic.id, group.id))
    state.store.drop_range(rows.range_of_group(topic, group))
    if group.unfinished:
        _sweep_soon(state, topic, group.id, group.first_id)
    if not topic.groups:
        _add_group(topic)


def _sweep_soon(state: State, topic: Topic, group_id: int, first_id: int) -> None:
    state.set_timer(rows.group_key(topic, group_id, rows.SWEEP, first_id), state.position.time_ms)


def _configure(group: Group, settings: Subscribe) -> None:
    group.visibility_ms = settings.visibility_ms or group.visibility_ms
    group.schedule.gaps_ms = settings.gaps_ms or group.schedule.gaps_ms
    group.schedule.max_attempts = settings.max_attempts or group.schedule.max_attempts


def _set_rights(topic: Topic, name: str, subscribes: bool, publishes: bool) -> None:
    if not publishes:
        topic.reserved.pop(name, None)
    for names, allowed in ((topic.subscribers, subscribes), (topic.publishers, publishes)):
        names[:] = sorted({*names, name} if allowed else {*names} - {name})
