"""The verbs of two-phase and three-phase commit."""

import itertools
from typing import Annotated, Literal

from msgspec import Meta

from kvstore.protocol import Name, Record, encode
from kvstore.state import commits, keys, prepared
from kvstore.state.core import Call, State
from kvstore.state.topics.verbs import Verbs
from kvstore.state.workflows import branches, progress, rows, verbs
from kvstore.state.workflows.rows import BY_ID, REALM, UNFINISHED, Step, Workflow, index_key
from kvstore.state.workflows.verbs import NamedWorkflow
from kvstore_client import limits
from kvstore_client.errors import Aborted, AlreadyExists, Invalid

_REALM_DIGITS = 12
_PAGE = 200

Xid = Annotated[str, Meta(max_length=limits.MAX_XID_BYTES)]
ErrorText = Annotated[str, Meta(max_length=limits.MAX_ERROR_LENGTH)]
ResourceName = Annotated[str, Meta(max_length=256)]
_FEW = Meta(max_length=limits.MAX_WORKFLOW_STEPS)


class Open(NamedWorkflow):
    kind: Literal["2pc", "3pc"]
    nonce: Annotated[str, Meta(pattern=r"^[0-9a-f]{36}\Z")]
    """The first transaction's gives the namespace its realm."""
    lifetime_ms: Annotated[int, Meta(ge=1, le=limits.MAX_TRANSACTION_SECONDS * 1000)]


class Enlist(NamedWorkflow):
    branches: Annotated[list[tuple[ResourceName, Xid]], _FEW]


class Decide(NamedWorkflow):
    wish: Literal["commit", "abort"]
    voter: ResourceName
    """The resource that voted no, if one did."""
    why: ErrorText


class Report(Record):
    outcomes: Annotated[list[tuple[Xid, ErrorText]], _FEW]
    """With no error, the branch has been finished as decided."""


class NamedBranch(Record):
    xid: Xid


class NamedBranches(Record):
    xids: Annotated[list[Xid], _FEW]


class ListOwed(Record):
    namespace: Name
    after: Xid


def open_global(call: Call, operation: Open) -> str:
    """What its branches' ids start with."""
    state, key = call.state, verbs.key_for(call, operation.name)
    owner, nonce = keys.number_in(key), operation.nonce
    prefix = _prefix(state, owner) or f"{limits.XID_PREFIX}{owner:x}-{nonce[-_REALM_DIGITS:]}-"
    gid = prefix + nonce[:-_REALM_DIGITS]
    if rows.load(state, key) or state.store.get(index_key(owner, BY_ID, gid)):
        raise AlreadyExists(f"the workflow {operation.name!r} exists; each attempt needs a new id")
    state.store.put(index_key(owner, REALM), prefix.encode())
    for kind in (BY_ID, UNFINISHED):
        state.store.put(index_key(owner, kind, gid), key)
    state.store.put(rows.unfinished_key(key), b"\0")
    workflow = Workflow(
        operation.name, operation.kind, b"", encode(None), [], state.position.time_ms
    )
    workflow.gid, workflow.deadline_ms = gid, state.deadline(operation.lifetime_ms)
    progress.advance(state, key, workflow)
    return gid


def enlist_branches(call: Call, operation: Enlist) -> None:
    key, workflow = _find(call, operation.name)
    _require_undecided(workflow)
    xids = dict(operation.branches).values()
    found = [branches.find(call.state, xid) for xid in xids]
    own = all(each is not None and each[0] == key for each in found)
    if workflow.steps or not own or len(set(xids)) < len(operation.branches):
        raise Invalid("branches are enlisted once, each with its own name and an id of this one's")
    for name, xid in operation.branches:
        workflow.steps.append(Step(name, xid, 0, 0, branches.ATTENTION_AFTER_MS, b"", "running"))
    workflow.note(call.state, None, "preparing")
    rows.save(call.state, key, workflow)


def apply_commit(call: Call, commit: commits.Commit) -> object:
    """A sealed transaction: committed at once or, if it is a branch, prepared."""
    if not commit.xid:
        return commits.apply(call, commit)
    found = branches.find(call.state, commit.xid)
    if found is None or not call.caller.reaches(found[1].name):
        raise Invalid("that is not a branch of this namespace's")
    key, workflow, step = found
    _require_undecided(workflow)
    if step is None or not _is_unprepared_store(step):
        raise Invalid("that is not an enlisted and unprepared branch of this store")
    prepared.prepare(call, commit)
    step.action = "succeeded"
    workflow.note(call.state, step, "prepared")
    rows.save(call.state, key, workflow)
    return None


def decide_global(call: Call, operation: Decide) -> tuple[str, int]:
    """The decision, which may be an earlier one, and a revision that includes it."""
    state, (key, workflow) = call.state, _find(call, operation.name)
    for step in workflow.steps if workflow.decision == "undecided" else ():
        if operation.wish == "abort" and step.name == operation.voter:
            step.action, step.error = "failed", operation.why
        elif operation.wish == "commit" and _is_unprepared_store(step):
            raise Invalid("this store's branch has not been prepared")
    branches.decide(state, workflow, operation.wish, operation.why)
    progress.advance(state, key, workflow)
    return workflow.decision, state.position.revision


def report_branches(call: Call, operation: Report) -> None:
    for xid, error in operation.outcomes:
        key, workflow, step = branches.find(call.state, xid) or (b"", None, None)
        if workflow is None or step is None or not call.caller.reaches(workflow.name):
            continue
        if step.ending in ("running", "stuck"):
            if not error:
                branches.end(call.state, workflow, step)
            elif not workflow.events[-1][2].endswith(error[:200]):
                workflow.note(call.state, step, f"could not be finished: {error:.200}")
            progress.advance(call.state, key, workflow)


def time_out_branch(call: Call, operation: NamedBranch) -> str:
    """In three-phase commit a participant need not wait out the lifetime, if none is decided."""
    key, workflow, step = branches.find(call.state, operation.xid) or (b"", None, None)
    if workflow and step and (workflow.kind, workflow.decision) == ("3pc", "undecided"):
        branches.decide(call.state, workflow, "abort", f"{step.name} timed out")
        progress.advance(call.state, key, workflow)
    return _decision(call.state, operation.xid)


def decisions_of(call: Call, operation: NamedBranches) -> list[str]:
    """Any token may ask: the id cannot be guessed, and its holder may be another service."""
    return [_decision(call.state, xid) for xid in operation.xids]


def owed_branches(call: Call, operation: ListOwed) -> tuple[str, list[tuple[str, str]], str | None]:
    """What the namespace's ids start with, a page of unfinished branches, and the next cursor."""
    call.caller.require_reach(operation.namespace)
    state, owner = call.state, call.state.catalog.namespace(operation.namespace).id
    start = index_key(owner, UNFINISHED)
    found = state.store.scan(start + operation.after.encode() + b"\0", start + b"\xff")
    page = [rows.load(state, key) for _, key in itertools.islice(found, _PAGE)]
    workflows = [workflow for workflow in page if workflow]
    owed = [
        (step.name, step.handler)
        for workflow in workflows
        for step in workflow.steps
        if step.ending in ("running", "stuck")
    ]
    return _prefix(state, owner), owed, workflows[-1].gid if len(page) == _PAGE else None


def _prefix(state: State, owner: int) -> str:
    return (state.store.get(index_key(owner, REALM)) or b"").decode()


def _decision(state: State, xid: str) -> str:
    _, workflow, step = branches.find(state, xid) or (b"", None, None)
    if workflow is None or (step is None and workflow.decision == "commit"):
        return "unknown"
    return workflow.decision


def _find(call: Call, name: str) -> tuple[bytes, Workflow]:
    key, workflow = verbs.find(call, name)
    if not workflow.gid:
        raise Invalid(f"{name!r} is a {workflow.kind}, not a two-phase or three-phase commit")
    return key, workflow


def _is_unprepared_store(step: Step) -> bool:
    return (step.name, step.action) == (limits.STORE_RESOURCE, "running")


def _require_undecided(workflow: Workflow) -> None:
    if workflow.decision != "undecided":
        raise Aborted(f"{workflow.name} has been decided already, by its deadline or a participant")


JOINED_WRITES: Verbs = (
    (Open, open_global),
    (Enlist, enlist_branches),
    (Decide, decide_global),
    (Report, report_branches),
    (NamedBranch, time_out_branch),
)
READS: Verbs = ((NamedBranches, decisions_of), (ListOwed, owed_branches))
