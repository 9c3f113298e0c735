"""A message's moves, from being appended to being collected. The verbs have checked them."""

from hashlib import sha256

from kvstore.protocol import encode
from kvstore.state import keys
from kvstore.state.core import Answer, State
from kvstore.state.topics import queues, rows
from kvstore.state.topics.rows import BODY, Body, DeadLetter, Group, Progress, Topic
from kvstore_client.errors import Throttled

_HASH_BYTES = sha256().digest_size


def require_room(topic: Topic, count: int = 1, size_bytes: int = 0) -> None:
    for reserved_count, reserved_bytes in topic.reserved.values():
        count, size_bytes = count + reserved_count, size_bytes + reserved_bytes
    if topic.count + count > topic.max_messages or topic.size_bytes + size_bytes >= topic.max_bytes:
        raise Throttled(
            f"the topic {topic.name!r} is full: it holds at most {topic.max_messages} unfinished "
            f"messages, of {topic.max_bytes} bytes in all"
        )


def append(state: State, topic: Topic, producer: int, body: Body, delay_ms: int = 0) -> int:
    """The id is drawn here, at commit, so ids follow the order in which messages appear."""
    store, message_id, row = state.store, topic.next_id, encode(body)
    topic.next_id += 1
    topic.count += 1
    topic.size_bytes += len(row)
    key = b"" if topic.internal else body.key
    if len(key) >= _HASH_BYTES:
        key = sha256(key).digest()
    groups = dict.fromkeys(topic.groups, 0)
    progress = Progress(groups, producer, len(row), key, delay_ms and state.deadline(delay_ms), row)
    if len(row) > rows.INLINE_BYTES:
        progress.body = b""
        store.insert(rows.message_key(topic, BODY, message_id), row)
    rows.add_progress(state, topic, message_id, progress)
    held_back = _join_key(state, topic, key, message_id) if key else ()
    for group in topic.groups.values():
        group.unfinished += 1
        if group.id not in held_back:
            offer(state, topic, group, message_id, progress)
    return message_id


def offer(state: State, topic: Topic, group: Group, message_id: int, progress: Progress) -> None:
    if progress.not_before_ms > state.position.time_ms:
        _wake_at(state, topic, group, message_id, progress.not_before_ms)
    else:
        queues.push(state, topic, group, (message_id, progress.size_bytes))


def offer_by_id(state: State, topic: Topic, group: Group, message_id: int) -> None:
    """A half message may have been decided meanwhile, and be gone."""
    if (progress := rows.progress_of(state, topic, message_id)) is not None:
        offer(state, topic, group, message_id, progress)


def fail(
    state: State,
    topic: Topic,
    group: Group,
    message_id: int,
    error: str,
    *,
    gap_ms: int = 0,
    for_good: bool = False,
) -> None:
    """Counts an attempt. A dead letter is still unfinished, so it goes on holding its key."""
    progress = rows.progress_of(state, topic, message_id)
    if progress is None:
        return
    failures = progress.groups[group.id] = progress.groups[group.id] + 1
    if for_good or failures >= group.schedule.max_attempts:
        dead_key = rows.group_key(topic, group.id, rows.DEAD, message_id)
        state.store.put(dead_key, encode(DeadLetter(failures, error)))
        group.dead += 1
        if topic.holds_steps:
            subject = subject_of(state, topic, message_id, progress)
            state.answers.append(Answer(subject, topic.id, message_id, "dead", True, error=error))
    else:
        gap_ms = gap_ms or group.schedule.gap_ms(
            failures, rows.message_key(topic, BODY, message_id)
        )
        _wake_at(state, topic, group, message_id, state.deadline(gap_ms))


def subject_of(state: State, topic: Topic, message_id: int, progress: Progress) -> bytes:
    return rows.decode_body(rows.body_of(state, topic, message_id, progress)).key


def unbury(state: State, topic: Topic, group: Group, message_id: int) -> bool:
    """Takes it out of the dead letters, if it is one."""
    key = rows.group_key(topic, group.id, rows.DEAD, message_id)
    if state.store.get(key) is None:
        return False
    state.store.delete(key)
    group.dead -= 1
    return True


def start_afresh(state: State, topic: Topic, group: Group, message_id: int) -> None:
    progress = rows.progress_of(state, topic, message_id)
    assert progress is not None
    progress.groups[group.id] = 0
    offer(state, topic, group, message_id, progress)


def finish(state: State, topic: Topic, group: Group, message_id: int) -> None:
    progress = rows.progress_of(state, topic, message_id)
    assert progress is not None
    group.unfinished -= 1
    if progress.next_with_key:
        offer_by_id(state, topic, group, progress.next_with_key)
    strike_off(state, topic, group.id, message_id, progress)


def withdraw(state: State, topic: Topic, message_id: int) -> None:
    """Of an internal topic, wherever the message is."""
    (group,) = topic.groups.values()
    unbury(state, topic, group, message_id)
    finish(state, topic, group, message_id)
    queues.skip_withdrawn(state, topic, group)


def strike_off(
    state: State, topic: Topic, group_id: int, message_id: int, progress: Progress
) -> None:
    """The last group to go takes the message with it."""
    del progress.groups[group_id]
    if progress.groups:
        return
    store = state.store
    if not progress.body:
        store.delete(rows.message_key(topic, BODY, message_id))
    rows.remove_progress(state, topic, message_id)
    if progress.key and not progress.next_with_key:
        store.delete(_last_with_key(topic, progress.key))
    topic.count -= 1
    topic.size_bytes -= progress.size_bytes
    if not topic.count:
        topic.oldest_id = topic.next_id
    elif message_id == topic.oldest_id:
        topic.oldest_id += 1
    else:
        for _ in range(2):  # faster than messages finish, so that it catches up
            if rows.progress_of(state, topic, topic.oldest_id) is not None:
                break
            topic.oldest_id += 1


def _join_key(state: State, topic: Topic, key: bytes, message_id: int) -> dict[int, int]:
    """Links it behind the key's last message, and returns the groups still busy with that."""
    last_key = _last_with_key(topic, key)
    previous_id = int.from_bytes(state.store.get(last_key) or b"")
    state.store.put(last_key, keys.number(message_id))
    previous = rows.progress_of(state, topic, previous_id) if previous_id else None
    if previous is None:
        return {}
    previous.next_with_key = message_id
    return previous.groups


def _last_with_key(topic: Topic, key: bytes) -> bytes:
    return rows.prefix_of(topic.id) + rows.LAST_WITH_KEY + key


def _wake_at(state: State, topic: Topic, group: Group, message_id: int, time_ms: int) -> None:
    state.set_timer(rows.group_key(topic, group.id, rows.WAKE, message_id), time_ms)
