"""What is stored for a workflow."""

from typing import Literal

import msgspec

from kvstore.protocol import Record, encode
from kvstore.state import keys
from kvstore.state.core import State

Kind = Literal["saga", "tcc"]
Phase = Literal["action", "confirm", "compensate"]

REALM, BY_ID, UNFINISHED = b"r", b"x", b"u"
"""A namespace's rows under `keys.GLOBAL`: what its branches' ids start with, each global
transaction's key by its id, and the same again while it is unfinished."""
ANSWERS = b"a"
"""There too: a workflow's answers that came in an entry which had no room left to take them."""

_MOST_EVENTS = 200


class Step(Record):
    name: str
    handler: str
    topic_id: int
    stage: int
    """Steps of one stage run in parallel."""
    timeout_ms: int
    argument: bytes
    action: Literal["waiting", "running", "succeeded", "failed", "unknown"] = "waiting"
    """`unknown` means that it did not succeed, but a service had it and may have acted."""
    ending: Literal["none", "running", "stuck", "done", "resolved"] = "none"
    """Its confirmation or compensation."""
    message_id: int = 0
    """Of the command that is out, if one is."""
    deadline_ms: int = 0
    result: bytes = b""
    error: str = ""


class Workflow(Record):
    name: str
    kind: Literal[Kind, "2pc", "3pc"]
    fingerprint: bytes
    input: bytes
    steps: list[Step]
    started_ms: int
    decision: Literal["undecided", "commit", "abort"] = "undecided"
    finished_ms: int = 0
    timer_ms: int = 0
    events: list[tuple[int, str, str]] = []
    """Milliseconds since the start, the step's name or nothing, and what happened."""
    gid: str = ""
    """Of a global transaction, whose steps are branches, each with its id as `handler`."""
    deadline_ms: int = 0
    """When a global transaction aborts, unless it has been decided."""

    @property
    def namespace(self) -> str:
        return self.name.partition(".")[0]

    @property
    def status(self) -> str:
        if self.decision == "undecided":
            return "running"
        if any(step.ending == "stuck" for step in self.steps):
            return "needs_attention"
        if self.decision == "commit":
            return "completed" if self.finished_ms else "confirming"
        return "compensated" if self.finished_ms else "compensating"

    @property
    def settled(self) -> bool:
        """Whether whoever waits for it should be told."""
        return bool(self.finished_ms) or self.status == "needs_attention"

    def note(self, state: State, step: Step | None, what: str) -> None:
        if len(self.events) == _MOST_EVENTS:
            del self.events[_MOST_EVENTS // 2]
        since_ms = state.position.time_ms - self.started_ms
        self.events.append((since_ms, step.name if step else "", what))


decode_workflow = msgspec.msgpack.Decoder(Workflow).decode


def key_of(namespace_id: int, name: str) -> bytes:
    return keys.WORKFLOW + keys.number(namespace_id) + name.encode()


def key_of_unfinished(index_key: bytes) -> bytes:
    return keys.WORKFLOW + index_key[1:]


def unfinished_key(key: bytes) -> bytes:
    return keys.UNFINISHED_WORKFLOW + key[1:]


def index_key(namespace_id: int, kind: bytes, gid: str = "") -> bytes:
    return keys.GLOBAL + keys.number(namespace_id) + kind + gid.encode()


def answers_key(key: bytes) -> bytes:
    return index_key(keys.number_in(key), ANSWERS) + key[9:]


def finish(state: State, key: bytes, workflow: Workflow) -> None:
    workflow.finished_ms = state.position.time_ms
    state.store.delete(unfinished_key(key))


def has_owner(state: State, key: bytes) -> bool:
    """A dropped namespace's rows may linger on one replica longer than on another."""
    owner = state.catalog.namespaces.get(key[9:].partition(b".")[0].decode(errors="replace"))
    return owner is not None and owner.id == keys.number_in(key)


def load(state: State, key: bytes) -> Workflow | None:
    row = state.store.get(key)
    return None if row is None or not has_owner(state, key) else decode_workflow(row)


def save(state: State, key: bytes, workflow: Workflow) -> None:
    row = encode(workflow)
    state.store.put(key, row)
    state.rewritten_bytes += len(row)
    if workflow.settled:
        state.settled_workflows.append(key)
