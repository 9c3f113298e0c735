"""Exposing steps, and starting, showing, retrying and resolving workflows."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta

from kvstore.protocol import Name, Record, encode
from kvstore.state import keys
from kvstore.state.core import Call
from kvstore.state.topics import access, flow, managing
from kvstore.state.topics import rows as topic_rows
from kvstore.state.topics.rows import Topic
from kvstore.state.topics.verbs import Verbs
from kvstore.state.workflows import progress, rows
from kvstore.state.workflows.rows import Kind, Step, Workflow
from kvstore_client import limits
from kvstore_client.errors import AlreadyExists, Conflict, Invalid, NotFound, WorkflowNotFound

_MOST_EXAMINED = 2000
_PAGE_BYTES = 16 * limits.MIB

Payload = Annotated[bytes, Meta(min_length=1, max_length=limits.MAX_WORKFLOW_VALUE_BYTES)]


class Expose(Record):
    settings: managing.Subscribe
    """Its topic is the step's name."""
    callers: Annotated[list[Name], Meta(max_length=256)]


class NewStep(Record):
    name: Annotated[str, Meta(min_length=1, max_length=256)]
    handler: Name
    stage: Annotated[int, Meta(ge=0, le=limits.MAX_WORKFLOW_STEPS)]
    timeout_ms: Annotated[int, Meta(ge=1, le=limits.MAX_DELAY_SECONDS * 1000)]
    argument: Payload


class NamedWorkflow(Record):
    name: Name


class Start(NamedWorkflow):
    kind: Kind
    input: Payload
    steps: Annotated[list[NewStep], Meta(min_length=1, max_length=limits.MAX_WORKFLOW_STEPS)]


class Attend(NamedWorkflow):
    step: Name | None = None
    note: Annotated[str, Meta(max_length=200)] = ""


class ListWorkflows(Record):
    namespace: Name | None
    only: Literal["all", "unfinished", "needs_attention"]
    after: Annotated[bytes, Meta(max_length=2048)]
    limit: Annotated[int, Meta(ge=1, le=limits.MAX_BATCH_OPERATIONS)]


def expose_step(call: Call, operation: Expose) -> str | None:
    """Creates it or changes its settings. Returns the signing secret, if it is pushed to."""
    callers = sorted(set(map(limits.check_namespace_name, operation.callers)))
    return managing.open_steps(call, operation.settings, callers)


def start_workflow(call: Call, operation: Start) -> bool:
    """False if this very workflow had been started before."""
    state, key = call.state, key_for(call, operation.name)
    fingerprint = hashlib.sha256(encode(operation)).digest()[:16]
    if (existing := rows.load(state, key)) is not None:
        state.examine(key)
        if existing.fingerprint != fingerprint:
            raise AlreadyExists(f"the workflow {operation.name!r} exists with other steps or input")
        return False
    if len({step.name for step in operation.steps}) < len(operation.steps):
        raise Invalid("two steps have the same name")
    namespace = operation.name.partition(".")[0]
    steps = [
        Step(
            *(step.name, step.handler, _exposed(call, namespace, step.handler).id),
            *(step.stage, step.timeout_ms, step.argument),
        )
        for step in operation.steps
    ]
    workflow = Workflow(
        operation.name, operation.kind, fingerprint, operation.input, steps, state.position.time_ms
    )
    state.store.insert(rows.unfinished_key(key), b"\0")
    progress.advance(state, key, workflow)
    return True


def retry_workflow(call: Call, operation: Attend) -> None:
    _attend(call, operation, "none", "retried")


def resolve_workflow(call: Call, operation: Attend) -> None:
    """A person has done by hand what the step's ending could not."""
    _attend(call, operation, "resolved", "resolved")


def describe_workflow(call: Call, operation: NamedWorkflow) -> dict[str, Any]:
    return describe(find(call, operation.name)[1])


def list_workflows(call: Call, operation: ListWorkflows) -> tuple[list[Any], bytes | None]:
    """A page, and where the next one starts."""
    state, own = call.state, call.caller.namespace
    kind = keys.WORKFLOW if operation.only == "all" else keys.UNFINISHED_WORKFLOW
    low, high = keys.of_kind(kind)
    if name := operation.namespace or (own and own.name):
        call.caller.require_reach(name)
        low, high = keys.of_owner(kind, state.catalog.namespace(name).id)
    page: list[Any] = []
    size_bytes = 0
    found = state.store.scan(max(low, kind + operation.after + b"\0"), high)
    for examined, (key, _) in enumerate(found, 1):
        workflow = rows.load(state, rows.key_of_unfinished(key))
        size_bytes += len(state.store.get(rows.key_of_unfinished(key)) or b"")
        if workflow and operation.only in ("all", "unfinished", workflow.status):
            age_ms = state.position.time_ms - workflow.started_ms
            page.append((workflow.name, workflow.kind, workflow.status, age_ms))
        if len(page) == operation.limit or examined == _MOST_EXAMINED or size_bytes > _PAGE_BYTES:
            return page, key[1:]
    return page, None


def key_for(call: Call, name: str) -> bytes:
    call.caller.require_reach(limits.check_workflow_name(name))
    return rows.key_of(call.state.catalog.namespace(name.partition(".")[0]).id, name)


def find(call: Call, name: str) -> tuple[bytes, Workflow]:
    key = key_for(call, name)
    workflow = rows.load(call.state, key)
    if workflow is None:
        raise WorkflowNotFound(f"there is no workflow {name!r}")
    return key, workflow


def describe(workflow: Workflow) -> dict[str, Any]:
    steps = [
        (step.name, step.handler, step.stage, step.action, step.ending, step.result, step.error)
        for step in workflow.steps
    ]
    return {
        "name": workflow.name,
        "kind": workflow.kind,
        "status": workflow.status,
        "decision": workflow.decision,
        "input": workflow.input,
        "steps": steps,
        "events": workflow.events,
    }


def _exposed(call: Call, namespace: str, handler: str) -> Topic:
    topic = _topic_of(call, namespace, handler)
    if topic is None:
        raise NotFound(f"no step {handler!r} is exposed to the namespace {namespace!r}")
    flow.require_room(topic, 1)
    return topic


def _topic_of(call: Call, namespace: str, handler: str) -> Topic | None:
    """A step that is hidden looks just like one that does not exist."""
    topic = topic_rows.topic_named(call.state, handler + limits.STEPS_SUFFIX)
    return topic if topic and access.has_right(topic, namespace, "publish") else None


def _attend(call: Call, operation: Attend, ending: Literal["none", "resolved"], what: str) -> None:
    progress.load_answered(call.state, key_for(call, operation.name))
    key, workflow = find(call, operation.name)
    stuck = [
        step
        for step in workflow.steps
        if step.ending == "stuck" and operation.step in (None, step.name)
    ]
    if not stuck:
        raise Conflict(
            f"no such step of {workflow.name!r} needs attention; it is {workflow.status}"
        )
    for step in stuck:
        progress.withdraw(call.state, step)
        if topic := _topic_of(call, workflow.namespace, step.handler):
            step.topic_id = topic.id  # it may have been removed and exposed again
        step.ending = ending
        workflow.note(call.state, step, f"{what}: {operation.note}" if operation.note else what)
    progress.advance(call.state, key, workflow)


JOINED_WRITES: Verbs = ((Start, start_workflow),)
SINGLE_WRITES: Verbs = ((Expose, expose_step), (Attend, retry_workflow), (Attend, resolve_workflow))
READS: Verbs = ((NamedWorkflow, describe_workflow), (ListWorkflows, list_workflows))
