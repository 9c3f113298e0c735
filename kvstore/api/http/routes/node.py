"""What a node says of itself and of the cluster. Only `/v1/metrics` needs a quorum."""

from typing import Any

from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.metrics import render_named
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routing import Routes
from kvstore.diagnosis import why_not_ready
from kvstore_client.errors import Unavailable

routes = Routes()

_METRICS = "text/plain; version=0.0.4; charset=utf-8"


class Health(Struct):
    status: str = "ok"


@routes.add("GET", "/v1/status", "Every node's state, and what is wrong", result=Any)
async def get_status(call: Call) -> Response:
    return json_response(await call.caller.client.cluster_status())


@routes.add("GET", "/healthz", "Whether the node runs", result=Health, public=True)
async def get_health(call: Call) -> Response:
    return json_response(Health())


@routes.add("GET", "/readyz", "Whether the node can serve everything", result=Health, public=True)
async def get_readiness(call: Call) -> Response:
    if reason := why_not_ready(call.node.status()):
        raise Unavailable(reason)
    return json_response(Health())


@routes.add(
    "GET", "/metrics", "Prometheus metrics", result=Any, media_types=(_METRICS,), public=True
)
async def get_metrics(call: Call) -> Response:
    return Response(body=call.node.metrics.render(), headers={"Content-Type": _METRICS})


@routes.add(
    "GET", "/v1/metrics", "Metrics by namespace and topic", result=Any, media_types=(_METRICS,)
)
async def get_named_metrics(call: Call) -> Response:
    client = call.caller.client
    body = render_named(await client.status(), await client.list_topics())
    return Response(body=body, headers={"Content-Type": _METRICS})
