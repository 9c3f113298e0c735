"""Sagas and TCC: starting them, following them, attending to them, and exposing HTTP steps."""

from typing import Any, Literal

from msgspec import Struct, structs

from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import Dropped, HowMany, NamespaceQuery, Pace, Wait
from kvstore.api.http.routing import Fields, Routes
from kvstore_client.chains import ChainInfo
from kvstore_client.errors import Invalid
from kvstore_client.limits import MAX_BATCH_OPERATIONS
from kvstore_client.workflows import AsyncWorkflow, Only, Step, WorkflowInfo
from kvstore_client.workflows.runs import DEFAULT_STEP_TIMEOUT

routes = Routes()

_WORKFLOW, _STEP = "/v1/workflows/{key}", "/v1/steps/{step}"


class WorkflowsQuery(NamespaceQuery):
    only: Only = "all"
    after: str = ""
    limit: HowMany = MAX_BATCH_OPERATIONS


class Waiting(Fields):
    wait: Wait = 0


class NewStep(Fields):
    handler: str
    argument: Any = None
    name: str | None = None
    timeout: float = DEFAULT_STEP_TIMEOUT


class NewWorkflow(Fields):
    steps: list[str | NewStep | list[str | NewStep]]
    kind: Literal["saga", "tcc"] = "saga"
    input: Any = None


class Attention(Fields):
    step: str | None = None
    note: str = ""


class HttpStep(Pace, kw_only=True):
    url: str
    callers: list[str] = []
    secret: str | None = None


class Summary(Struct):
    name: str
    kind: str
    status: str
    age: float


class Workflows(Struct):
    workflows: list[Summary]
    next: str | None


class Exposed(Struct):
    secret: str


@routes.add("GET", "/v1/workflows", "List workflows", query=WorkflowsQuery, result=Workflows)
async def list_workflows(call: Call) -> Response:
    query = call.query
    try:
        after = bytes.fromhex(query.after)
    except ValueError:
        raise Invalid("after must be an earlier page's `next`") from None
    question = (query.namespace, query.only, after, query.limit)
    page, following = await call.caller.client._workflow_page(*question)
    summaries = [Summary(*each) for each in page]
    return json_response(Workflows(summaries, None if following is None else following.hex()))


@routes.add(
    "POST", _WORKFLOW + "/retry", "Send a stuck ending again", body=Attention, result=WorkflowInfo
)
async def retry_workflow(call: Call, name: str) -> Response:
    workflow, body = call.caller.client.workflow(name), await call.body(Attention)
    await workflow.retry(body.step, note=body.note)
    return await _shown(workflow)


@routes.add(
    "POST",
    _WORKFLOW + "/resolve",
    "Record that a stuck ending was done by hand",
    body=Attention,
    result=WorkflowInfo,
)
async def resolve_workflow(call: Call, name: str) -> Response:
    workflow, body = call.caller.client.workflow(name), await call.body(Attention)
    await workflow.resolve(body.step, note=body.note)
    return await _shown(workflow)


@routes.add(
    "PUT", _WORKFLOW, "Start a saga or TCC", query=Waiting, body=NewWorkflow, result=WorkflowInfo
)
async def start_workflow(call: Call, name: str) -> Response:
    client, body = call.caller.client, await call.body(NewWorkflow)
    stages = (each if isinstance(each, list) else [each] for each in body.steps)
    plan = [[_step(step) for step in stage] for stage in stages]
    start = client.saga if body.kind == "saga" else client.tcc
    return await _shown(await start(name, plan, body.input), call.query.wait)


@routes.add("GET", _WORKFLOW, "Show a workflow", query=Waiting, result=WorkflowInfo)
async def show_workflow(call: Call, name: str) -> Response:
    return await _shown(call.caller.client.workflow(name), call.query.wait)


@routes.add("GET", "/v1/chains/{key}", "Show a choreographed saga's events", result=ChainInfo)
async def show_chain(call: Call, name: str) -> Response:
    return json_response(await call.caller.client.chain(name))


@routes.add("PUT", _STEP, "Expose a step that is posted to a URL", body=HttpStep, result=Exposed)
async def expose_step(call: Call, name: str) -> Response:
    settings = structs.asdict(await call.body(HttpStep))
    return json_response(Exposed(await call.caller.client.http_step(name, **settings)))


@routes.add("DELETE", _STEP, "Remove a step", result=Dropped)
async def drop_step(call: Call, name: str) -> Response:
    await call.caller.client.drop_step(name)
    return json_response(Dropped(name))


def _step(given: str | NewStep) -> str | Step:
    if isinstance(given, str):
        return given
    return Step(given.handler, given.argument, name=given.name, timeout=given.timeout)


async def _shown(workflow: AsyncWorkflow, wait: float = 0) -> Response:
    return json_response(await (workflow.wait(wait) if wait else workflow.info()))
