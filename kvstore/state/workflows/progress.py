"""A workflow's moves: sending commands, taking their answers, deciding, and giving up on one."""

from operator import attrgetter

import msgspec

from kvstore.protocol import encode
from kvstore.state import keys
from kvstore.state.core import Answer, State
from kvstore.state.topics import access, flow
from kvstore.state.topics import rows as topic_rows
from kvstore.state.topics.rows import Body
from kvstore.state.workflows import branches, rows
from kvstore.state.workflows.rows import Phase, Step, Workflow
from kvstore_client.limits import KIB, MIB

KEPT_MS = 7 * 24 * 60 * 60 * 1000

MOST_MOVED_BYTES = 8 * MIB
"""Past this much in one entry, workflows' moves wait for the next."""

_ROW_BYTES = MOST_MOVED_BYTES // 1000  # the bytes that cost as much as one expiry
_COMMAND_BYTES = 2 * KIB  # what a command costs beyond its body
_SWEEP = b"\0"  # in a timer's key, in place of a workflow's name, and before where to go on from
_MOST_ABANDONED_STEPS = 1000

_decode_answers = msgspec.msgpack.Decoder(list[Answer]).decode
_action_of, _stage_of = attrgetter("action"), attrgetter("stage")


def on_answer(state: State, answer: Answer) -> None:
    key = answer.subject
    if state.rewritten_bytes <= MOST_MOVED_BYTES:  # a tiny reply rewrites a row of any size
        if workflow := load_answered(state, key):
            _take(state, key, workflow, answer)
    elif rows.has_owner(state, key):
        earlier = state.store.get(rows.answers_key(key))
        answers = [*(_decode_answers(earlier) if earlier else ()), answer]
        state.store.put(rows.answers_key(key), encode(answers))
        state.set_timer(key, state.position.time_ms + 1)


def load_answered(state: State, key: bytes) -> Workflow | None:
    """The workflow, once it has taken the answers that were put off. They come before all else."""
    workflow = rows.load(state, key)
    if workflow is not None and (row := state.store.get(rows.answers_key(key))):
        state.store.delete(rows.answers_key(key))
        for answer in _decode_answers(row):
            _take(state, key, workflow, answer)
    return workflow


def _take(state: State, key: bytes, workflow: Workflow, answer: Answer) -> None:
    for step in workflow.steps:
        if step.message_id == answer.message_id and step.topic_id == answer.topic_id:
            break
    else:
        return
    if answer.kind != "dead":
        step.message_id = 0
    if step.action != "running":
        _end(state, workflow, step, answer)
    elif answer.kind == "done":
        step.action, step.result, step.deadline_ms = "succeeded", answer.value, 0
        workflow.note(state, step, "succeeded")
    else:
        # An earlier attempt may have acted outside the store before this one refused.
        _fail_action(state, workflow, step, answer.error, answer.held_before)
    advance(state, key, workflow)


def on_timer(state: State, key: bytes, timer_ms: int) -> int:
    if key[9:10] == _SWEEP:
        return abandon_unfinished(state, keys.number_in(key), key[10:])
    workflow = load_answered(state, key)
    if workflow is None:
        return 0
    cost = len(state.store.get(key) or b"") // _ROW_BYTES
    if workflow.timer_ms != timer_ms:
        return cost
    workflow.timer_ms, now_ms = 0, state.position.time_ms
    if workflow.finished_ms and workflow.finished_ms + KEPT_MS <= now_ms:
        state.store.delete(key)
        if workflow.gid:
            branches.collect(state, key, workflow)
        return cost
    for step in workflow.steps:
        if not 0 < step.deadline_ms <= now_ms:
            continue
        error = f"no answer within {step.timeout_ms / 1000:g} s"
        if step.action == "running":
            _fail_action(state, workflow, step, error, may_have_run=False)
        else:  # its command stays out, so it may yet finish by itself
            _get_stuck(state, workflow, step, error)
    advance(state, key, workflow)
    return cost + len(workflow.steps)


def advance(state: State, key: bytes, workflow: Workflow) -> None:
    """Does whatever has become due, and saves."""
    deadlines_ms = []
    if workflow.gid:
        branches.advance(state, key, workflow)
    elif state.rewritten_bytes > MOST_MOVED_BYTES:  # a tiny reply can set off many commands
        deadlines_ms.append(state.position.time_ms + 1)
    else:
        if workflow.decision == "undecided":
            _run_actions(state, key, workflow)
        if workflow.decision != "undecided" and not workflow.finished_ms:
            _run_endings(state, key, workflow)
    deadlines_ms += [step.deadline_ms for step in workflow.steps if step.deadline_ms]
    deadlines_ms += [workflow.deadline_ms] if workflow.deadline_ms else []
    due_ms = (
        workflow.finished_ms + KEPT_MS if workflow.finished_ms else min(deadlines_ms, default=0)
    )
    # A timer that fires early costs one look, so one is set only if it must come sooner.
    if due_ms and not 0 < workflow.timer_ms <= due_ms:
        workflow.timer_ms = due_ms
        state.set_timer(key, due_ms)
    rows.save(state, key, workflow)


def withdraw(state: State, step: Step) -> bool:
    """Takes its command back. Returns whether a service may have seen it."""
    message_id, step.message_id, step.deadline_ms = step.message_id, 0, 0
    topic = topic_rows.topic_by_id(state, step.topic_id) if message_id else None
    progress = None if topic is None else topic_rows.progress_of(state, topic, message_id)
    if topic is None or progress is None:
        return message_id != 0
    flow.withdraw(state, topic, message_id)
    return progress.takes > 0


def abandon_unfinished(state: State, namespace_id: int, start: bytes = b"") -> int:
    """Takes back their commands, since nothing would be left to compensate them.

    It does a part, and sets a timer for the rest. The rows are dropped only at the end.
    """
    low, high = keys.of_owner(keys.UNFINISHED_WORKFLOW, namespace_id)
    steps = size_bytes = 0
    for key, _ in state.store.scan(low + start, high):
        if steps >= _MOST_ABANDONED_STEPS or size_bytes >= MOST_MOVED_BYTES:
            sweep = keys.WORKFLOW + keys.number(namespace_id) + _SWEEP + key[9:]
            state.set_timer(sweep, state.position.time_ms + 1)
            return _MOST_ABANDONED_STEPS
        if row := state.store.get(rows.key_of_unfinished(key)):
            size_bytes += len(row)
            for step in rows.decode_workflow(row).steps:
                withdraw(state, step)
                steps += 1
    for kind in (keys.WORKFLOW, keys.UNFINISHED_WORKFLOW):
        state.store.drop_range(keys.of_owner(kind, namespace_id))
    return steps


def _run_actions(state: State, key: bytes, workflow: Workflow) -> None:
    left = [step for step in workflow.steps if step.action != "succeeded"]
    if left and {"failed", "unknown"}.isdisjoint(map(_action_of, left)):
        stage = min(map(_stage_of, left))
        for step in left:
            if step.stage == stage and step.action == "waiting":
                step.action = "running"
                if not _send(state, key, workflow, step, "action"):
                    _fail_action(state, workflow, step, "it is no longer exposed", False)
    # Its parallel steps finish first, so that no compensation races an action needlessly.
    if "running" not in map(_action_of, left):
        workflow.decision = "abort" if left else "commit"
        workflow.note(state, None, f"decided to {workflow.decision}")


def _run_endings(state: State, key: bytes, workflow: Workflow) -> None:
    commits = workflow.decision == "commit"
    left = [
        step
        for step in workflow.steps
        if step.action in ("succeeded", "unknown") and step.ending not in ("done", "resolved")
    ]
    if not left or (commits and workflow.kind == "saga"):
        rows.finish(state, key, workflow)
        return
    last_stage = max(step.stage for step in left)
    for step in left:
        if step.ending == "none" and (workflow.kind == "tcc" or step.stage == last_stage):
            step.ending = "running"
            if not _send(state, key, workflow, step, "confirm" if commits else "compensate"):
                _get_stuck(state, workflow, step, "its service has removed the step")


def _send(state: State, key: bytes, workflow: Workflow, step: Step, phase: Phase) -> bool:
    topic = topic_rows.topic_by_id(state, step.topic_id)
    if topic is None:
        return False
    # What was begun may always be ended, whatever has been revoked since.
    if phase == "action" and not access.has_right(topic, workflow.namespace, "publish"):
        return False
    results = {each.name: each.result for each in workflow.steps if each.action == "succeeded"}
    headers = {"workflow": workflow.name, "step": step.name, "phase": phase, "action": step.action}
    body = Body(
        encode((workflow.input, step.argument, results)), key, headers, state.position.time_ms
    )
    state.rewritten_bytes += len(body.value) + _COMMAND_BYTES
    step.message_id = flow.append(state, topic, 0, body)
    step.deadline_ms = state.deadline(step.timeout_ms)
    workflow.note(state, step, f"{phase} sent")
    return True


def _fail_action(
    state: State, workflow: Workflow, step: Step, error: str, may_have_run: bool
) -> None:
    step.action = "unknown" if withdraw(state, step) or may_have_run else "failed"
    step.error = error
    workflow.note(state, step, f"failed: {error:.200}")


def _end(state: State, workflow: Workflow, step: Step, answer: Answer) -> None:
    if answer.kind == "done":
        step.ending, step.deadline_ms = "done", 0
        workflow.note(state, step, "confirmed" if workflow.decision == "commit" else "compensated")
    else:
        _get_stuck(state, workflow, step, answer.error)


def _get_stuck(state: State, workflow: Workflow, step: Step, error: str) -> None:
    step.ending, step.deadline_ms = "stuck", 0
    workflow.note(state, step, f"needs attention: {error:.200}")
