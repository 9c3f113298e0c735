"""The ways into topics: the verbs, each named after its function, and the timers."""

from collections.abc import Callable
from typing import Any

from kvstore.protocol import Name
from kvstore.state import keys
from kvstore.state.core import Call, State
from kvstore.state.topics import (
    chains,
    consuming,
    endpoints,
    flow,
    halves,
    listing,
    managing,
    publishing,
    rows,
)

Verbs = tuple[tuple[Any, Callable[[Call, Any], Any]], ...]

JOINED_WRITES: Verbs = (
    (tuple[Name, publishing.Publish], publishing.publish),
    (consuming.Receipt, consuming.ack),
    (publishing.Reply, publishing.reply),
    (consuming.Fail, consuming.fail),
    (consuming.Extend, consuming.extend),
    (halves.Prepare, halves.prepare_half),
    (halves.Decide, halves.decide_half),
)
SINGLE_WRITES: Verbs = (
    (consuming.Take, consuming.take),
    (consuming.AckMany, consuming.ack_many),
    (consuming.DeadLetters, consuming.replay_dead_letters),
    (consuming.DeadLetters, consuming.drop_dead_letters),
    (managing.CreateTopic, managing.create_topic),
    (managing.NamedTopic, managing.drop_topic),
    (managing.GrantTopic, managing.grant_topic),
    (managing.Subscribe, managing.subscribe),
    (managing.Subscribe, managing.open_producer),
    (consuming.NamedGroup, managing.drop_group),
    (managing.Capture, managing.capture),
    (endpoints.AllowEndpoints, endpoints.allow_endpoints),
)
READS: Verbs = (
    (listing.ListTopics, listing.list_topics),
    (managing.NamedTopic, listing.describe_topic),
    (listing.NamedMessage, listing.message_progress),
    (listing.ListUnfinished, listing.list_unfinished),
    (listing.ListDead, listing.list_dead_letters),
    (chains.NamedChain, chains.describe_chain),
    (endpoints.NamedNamespace, endpoints.list_endpoints),
)


def on_timer(state: State, key: bytes, timer_ms: int) -> int:
    topic = rows.topic_by_id(state, keys.number_in(key))
    if topic is None:
        return 0
    if key.startswith(rows.HALF, len(rows.prefix_of(topic.id))):
        state.store.delete(key)
        return 0
    *_, group_id, kind, number = rows.IN_GROUP.unpack(key)
    if kind == rows.SWEEP:
        return managing.sweep(state, topic, group_id, number)
    group = topic.groups.get(group_id)
    if group is None:
        return 0
    if kind == rows.CLAIM:
        return consuming.time_out(state, topic, group, key, timer_ms)
    flow.offer_by_id(state, topic, group, number)
    return 0
