"""A global transaction's moves. It is a workflow whose steps are branches, and sends no commands.

Its record is collected only once every branch has been reported finished, and a week after that.

A branch's id is `kv-NAMESPACE_ID-REALM-NONCE-NUMBER`. The realm is random, and tells this cluster's
branches from another's in a database that both use.
"""

import re
from typing import Literal

from kvstore.state import keys, prepared
from kvstore.state.core import State
from kvstore.state.workflows import rows
from kvstore.state.workflows.rows import BY_ID, UNFINISHED, Step, Workflow, index_key
from kvstore_client import limits

ATTENTION_AFTER_MS = 60_000

_XID = re.compile(rf"(?P<gid>{limits.XID_PREFIX}(?P<owner>[0-9a-f]{{1,15}})-\w+-\w+)-[0-9]+")


def find(state: State, xid: str) -> tuple[bytes, Workflow, Step | None] | None:
    """The step is None for a branch that has not been enlisted."""
    parts = _XID.fullmatch(xid)
    key = parts and state.store.get(index_key(int(parts["owner"], 16), BY_ID, parts["gid"]))
    workflow = rows.load(state, key) if key else None
    if not key or workflow is None:
        return None
    return key, workflow, next((step for step in workflow.steps if step.handler == xid), None)


def decide(
    state: State, workflow: Workflow, decision: Literal["commit", "abort"], why: str = ""
) -> None:
    """The first decision is final. This store's branch ends with it, in the same entry."""
    if workflow.decision != "undecided":
        return
    workflow.decision, workflow.deadline_ms = decision, 0
    workflow.note(state, None, f"decided to {decision}" + (why and f": {why:.200}"))
    for step in workflow.steps:
        if step.action == "running":
            step.action = "succeeded" if decision == "commit" else "unknown"
        if step.name == limits.STORE_RESOURCE:
            prepared.finish(state, step.handler, decision == "commit")
            end(state, workflow, step)


def end(state: State, workflow: Workflow, step: Step) -> None:
    step.ending, step.deadline_ms = "done", 0
    workflow.note(state, step, "committed" if workflow.decision == "commit" else "rolled back")


def advance(state: State, key: bytes, workflow: Workflow) -> None:
    if 0 < workflow.deadline_ms <= state.position.time_ms:
        decide(state, workflow, "abort", "its lifetime ran out")
    if workflow.decision == "undecided" or workflow.finished_ms:
        return
    for step in workflow.steps:
        if step.ending == "none":
            step.ending, step.deadline_ms = "running", state.deadline(step.timeout_ms)
    if all(step.ending in ("done", "resolved") for step in workflow.steps):
        state.store.delete(index_key(keys.number_in(key), UNFINISHED, workflow.gid))
        rows.finish(state, key, workflow)


def collect(state: State, key: bytes, workflow: Workflow) -> None:
    state.store.delete(index_key(keys.number_in(key), BY_ID, workflow.gid))
