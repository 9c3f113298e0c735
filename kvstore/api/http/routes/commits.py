"""Two-phase and three-phase commit: where a participant that is in doubt asks for the decision."""

from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routing import Routes
from kvstore_client.commits import Decision

routes = Routes()

_BRANCH = "/v1/branches/{xid}"


class Decided(Struct):
    decision: Decision


@routes.add("GET", _BRANCH, "The decision on a branch's transaction", result=Decided)
async def get_decision(call: Call, xid: str) -> Response:
    return json_response(Decided(await call.caller.client.decision(xid)))


@routes.add(
    "POST",
    f"{_BRANCH}/timeout",
    "The decision, after aborting a three-phase commit that has none",
    result=Decided,
)
async def time_out(call: Call, xid: str) -> Response:
    return json_response(Decided(await call.caller.client.decision(xid, timed_out=True)))
