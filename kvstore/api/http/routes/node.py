"""What one node says of itself. All of it works without a quorum."""

from typing import Any

from aiohttp.web import Response
from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import json_response
from kvstore.api.http.routing import Routes
from kvstore_client.errors import Unavailable

routes = Routes()

_METRICS = "text/plain; version=0.0.4; charset=utf-8"


class Health(Struct):
    status: str = "ok"


@routes.add("GET", "/v1/status", "This node's view of the cluster", result=Any)
async def get_status(call: Call) -> Response:
    return json_response(await call.caller.client.status())


@routes.add("GET", "/healthz", "Whether the node runs", result=Health, public=True)
async def get_health(call: Call) -> Response:
    return json_response(Health())


@routes.add("GET", "/readyz", "Whether the node has a leader", result=Health, public=True)
async def get_readiness(call: Call) -> Response:
    if call.node.status()["leader"] is None:
        raise Unavailable("this node knows no leader")
    return json_response(Health())


@routes.add(
    "GET", "/metrics", "Prometheus metrics", result=Any, media_types=(_METRICS,), public=True
)
async def get_metrics(call: Call) -> Response:
    return Response(body=call.node.metrics.render(), headers={"Content-Type": _METRICS})
