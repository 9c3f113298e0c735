"""Starting a workflow, and following it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

from kvstore_client import limits
from kvstore_client.dispatch.batch import Route
from kvstore_client.errors import Invalid, TooLarge
from kvstore_client.messaging.calls import Calls
from kvstore_client.open_transactions import refuse_plain_write
from kvstore_client.values import decode_value, encode_value

DEFAULT_STEP_TIMEOUT = 60.0

Status = Literal[
    "running", "confirming", "compensating", "needs_attention", "completed", "compensated"
]


@dataclass(frozen=True)
class Step:
    """One use of a step that a service has exposed."""

    handler: str
    argument: Any = None
    _: KW_ONLY
    name: str | None = None
    """Needed only to use one handler twice. Results are listed under it."""
    timeout: float = DEFAULT_STEP_TIMEOUT


Plan = Sequence[Step | str | Sequence[Step | str]]
"""Steps in order. A list among them runs in parallel."""


@dataclass(frozen=True)
class StepInfo:
    name: str
    handler: str
    stage: int
    action: Literal["waiting", "running", "succeeded", "failed", "unknown"]
    ending: Literal["none", "running", "stuck", "done", "resolved"]
    """Of its confirmation or compensation."""
    result: Any
    error: str


class WorkflowEvent(NamedTuple):
    seconds: float
    step: str
    what: str


@dataclass(frozen=True)
class WorkflowInfo:
    name: str
    kind: str
    status: Status
    decision: Literal["undecided", "commit", "abort"]
    input: Any
    steps: list[StepInfo]
    events: list[WorkflowEvent]

    @classmethod
    def of(cls, described: dict[str, Any]) -> "WorkflowInfo":
        steps = [
            StepInfo(
                name,
                handler,
                stage,
                action,
                ending,
                decode_value(result) if result else None,
                error,
            )
            for name, handler, stage, action, ending, result, error in described["steps"]
        ]
        events = [WorkflowEvent(ms / 1000, step, what) for ms, step, what in described["events"]]
        decoded = {"input": decode_value(described["input"]), "steps": steps, "events": events}
        return cls(**described | decoded)

    @property
    def finished(self) -> bool:
        return self.status in ("completed", "compensated")

    @property
    def results(self) -> dict[str, Any]:
        return {step.name: step.result for step in self.steps if step.action == "succeeded"}

    @property
    def error(self) -> str | None:
        """Why it was aborted."""
        return next((f"{step.name}: {step.error}" for step in self.steps if step.error), None)


class WorkflowSummary(NamedTuple):
    name: str
    kind: str
    status: Status
    age: float


class AsyncWorkflow:
    def __init__(self, calls: Calls, name: str) -> None:
        self.name, self._calls = limits.check_workflow_name(name), calls

    async def info(self) -> WorkflowInfo:
        return WorkflowInfo.of(await self._calls.read("describe_workflow", self.name))

    async def wait(self, seconds: float | None = None) -> WorkflowInfo:
        """Returns once it has finished or needs attention, or as it is after `seconds`."""
        now = self._calls.driver.now
        deadline = now() + (
            math.inf if seconds is None else limits.check_seconds(seconds, "seconds")
        )
        while True:
            wait = min(max(deadline - now(), 0), limits.WATCH_POLL_SECONDS)
            timeout = self._calls.timeout + math.ceil(wait)  # rounded, so that waits can join
            route = Route("await_workflow", None, timeout, joins=True, most=limits.MAX_JOINED_WAITS)
            question = (self.name, math.ceil(wait * 1000))
            if described := await self._calls.driver.submit(route, question, 0):
                return WorkflowInfo.of(described)

    async def retry(self, step: str | None = None, *, note: str = "") -> None:
        """Sends afresh the ending of this step, or of each that needs attention."""
        await self._attend("retry_workflow", step, note)

    async def resolve(self, step: str | None = None, *, note: str = "") -> None:
        """Records that a person has done it by hand, and lets the workflow go on."""
        await self._attend("resolve_workflow", step, note)

    async def _start(self, kind: str, plan: Plan, input: Any) -> None:
        refuse_plain_write(self._calls.driver)
        steps = [_encode(step, stage) for stage, some in enumerate(_stages(plan)) for step in some]
        if not 0 < len(steps) <= limits.MAX_WORKFLOW_STEPS:
            raise Invalid(f"a workflow has 1 to {limits.MAX_WORKFLOW_STEPS} steps")
        encoded = encode_payload(input, "input")
        size_bytes = len(encoded) + sum(len(step[-1]) + 600 for step in steps)
        await self._calls.join("start_workflow", (self.name, kind, encoded, steps), size_bytes)

    async def _attend(self, verb: str, step: str | None, note: str) -> None:
        if step is not None:
            limits.encode_key(step, "step's name", 256)
        if note != "":
            limits.encode_key(note, "note", 200)
        await self._calls.write(verb, self.name, step, note)


def encode_payload(value: Any, what: str) -> bytes:
    encoded = encode_value(value)
    if len(encoded) > limits.MAX_WORKFLOW_VALUE_BYTES:
        limit = limits.size_text(limits.MAX_WORKFLOW_VALUE_BYTES)
        raise TooLarge(f"the {what} is {len(encoded)} bytes encoded; the limit is {limit}")
    return encoded


def _stages(plan: Plan) -> Iterable[Sequence[Step | str]]:
    if not isinstance(plan, list | tuple):
        raise Invalid(f"the steps must be a list, not one {type(plan).__name__}")
    stages = (each if isinstance(each, list | tuple) else [each] for each in plan)
    return filter(None, stages)


def _encode(given: Step | str, stage: int) -> tuple[Any, ...]:
    step = Step(given) if isinstance(given, str) else given
    if not isinstance(step, Step):
        raise Invalid(f"a step is a Step or a handler's name, not a {type(step).__name__}")
    handler = limits.check_topic_name(step.handler)
    name = handler if step.name is None else step.name
    limits.encode_key(name, "step's name", 256)
    timeout_ms = limits.milliseconds(step.timeout, "timeout", limits.MAX_DELAY_SECONDS)
    return name, handler, stage, timeout_ms, encode_payload(step.argument, "argument")
