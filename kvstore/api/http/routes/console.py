"""The web console's files, which hold no data, and the links that log in to it."""

from functools import cache
from typing import Any

from kvstore.api.http.call import Call
from kvstore.api.http.callers import bearer_token
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routing import IF_NONE_MATCH, Routes
from kvstore.console.assets import Assets
from kvstore.console.logins import Code, Login, Logins

routes = Routes()

_FILE: dict[str, Any] = {"result": Any, "media_types": ("*/*",), "public": True}

_assets = cache(Assets)
_logins = Logins()


@routes.add("GET", "/console", "The web console", **_FILE)
async def get_console(call: Call) -> Response:
    return _assets().page(call.header(IF_NONE_MATCH))


@routes.add("GET", "/console/{key}", "A file of the web console", **_FILE)
async def get_console_file(call: Call, name: str) -> Response:
    return _assets().file(name, call.header(IF_NONE_MATCH))


@routes.add("POST", "/v1/logins", "A code that stands for this token once", result=Code, status=201)
async def issue_login(call: Call) -> Response:
    await call.caller.client.status()  # the token may have been revoked since it was admitted
    return json_response(_logins.issue(_bearer(call)), 201)


@routes.add(
    "POST",
    "/v1/logins/redeem",
    "The token that a code, sent as the bearer, stands for",
    result=Login,
    public=True,
)
async def redeem_login(call: Call) -> Response:
    return json_response(_logins.redeem(_bearer(call)))


def _bearer(call: Call) -> str:
    return bearer_token(call.header("Authorization") or "")
