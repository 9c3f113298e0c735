"""The lab's HTTP server. Its controls obey only the admin, and only from its own page.

It listens on loopback. A page elsewhere that points its own name at this machine is refused by
`Host`, and one that calls across sites by `Origin`. No cookie is used, so neither has the token.
"""

import asyncio
import logging
import secrets
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kvstore.api.http.callers import bearer_token
from kvstore.api.http.responses import Response, RouteNotFound, json_response, problem_response
from kvstore.api.http.routing import IF_NONE_MATCH
from kvstore.console.assets import GUARDING_HEADERS, Assets
from kvstore.console.logins import Logins
from kvstore.launcher.ports import HOST
from kvstore_chaos.lab.checking import judge
from kvstore_chaos.lab.controls import Controls, Order
from kvstore_chaos.lab.lab import Lab
from kvstore_chaos.lab.relay import Relay
from kvstore_chaos.lab.scene import Write
from kvstore_client.errors import Denied, Invalid, KVStoreError
from kvstore_client.limits import MAX_REQUEST_BYTES
from kvstore_client.sharing import TokenInfo

logger = logging.getLogger(__name__)

T = TypeVar("T")

_HOSTS = (HOST, "localhost")
_REPORT_HEADERS = GUARDING_HEADERS | {
    "Content-Type": "text/html; charset=utf-8",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; "
    "frame-ancestors 'self'",
}


class Server:
    def __init__(self, controls: Controls, lab: Lab, relay: Relay) -> None:
        self._controls, self._lab, self._relay = controls, lab, relay
        self._assets = Assets("kvstore_chaos.lab")
        self._logins = Logins()
        self._checking = asyncio.Lock()
        self._reports: dict[str, bytes] = {}
        """The last check's, by names that cannot be guessed, since a frame sends no token."""

    def application(self) -> web.Application:
        application = web.Application(middlewares=[_guard], client_max_size=MAX_REQUEST_BYTES)
        application.add_routes(
            [
                web.get("/", self._home),
                web.get("/console", self._page),
                web.get("/console/{name:.*}", self._file),
                web.get("/lab", self._look),
                web.post("/lab/faults", self._obey),
                web.post("/lab/writes", self._write),
                web.post("/lab/checks", self._check),
                web.post("/lab/restart", self._restart),
                web.get("/lab/reports/{name}", self._report),
                web.post("/v1/logins", self._issue_login),
                web.post("/v1/logins/redeem", self._redeem_login),
                web.get("/v1/whoami", self._whoami),
                web.route("*", r"/v1/{rest:[\s\S]*}", self._relay.forward),
            ]
        )
        return application

    async def _home(self, request: web.Request) -> web.Response:
        return web.Response(status=307, headers={"Location": "console#/lab"})

    async def _page(self, request: web.Request) -> web.Response:
        return _sent(self._assets.page(request.headers.get(IF_NONE_MATCH)))

    async def _file(self, request: web.Request) -> web.Response:
        name, held_tag = request.match_info["name"], request.headers.get(IF_NONE_MATCH)
        return _sent(self._assets.file(name, held_tag))

    async def _look(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        return _json(self._lab.look())

    async def _obey(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        await self._controls.obey(await _body(request, Order))
        return _json({})

    async def _write(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        write = await _body(request, Write)
        return _json(await self._lab.scene.write(write))

    async def _restart(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        self._lab.scene.ended = True
        return _json({})

    async def _check(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        out = self._controls.cluster.directory / "lab-reports"
        async with self._checking:
            findings = {secrets.token_hex(16): each for each in await judge(self._lab.scene, out)}
            self._reports = {
                name: (out / f"{each.name}.html").read_bytes() for name, each in findings.items()
            }
        shown = [
            msgspec.structs.asdict(each) | {"report": f"lab/reports/{name}"}
            for name, each in findings.items()
        ]
        return _json({"findings": shown, "directory": str(out)})

    async def _report(self, request: web.Request) -> web.Response:
        if (page := self._reports.get(request.match_info["name"])) is None:
            raise RouteNotFound("only the latest check's reports are served")
        return web.Response(body=page, headers=_REPORT_HEADERS)

    async def _issue_login(self, request: web.Request) -> web.Response:
        self._require_admin(request)
        return _json(self._logins.issue(_bearer(request)), 201)

    async def _redeem_login(self, request: web.Request) -> web.Response:
        return _json(self._logins.redeem(_bearer(request)))

    async def _whoami(self, request: web.Request) -> web.Response:
        """The admin can log in while every node is down, to start them again."""
        if self._is_admin(request):
            return _json(TokenInfo(None, "admin", read_only=False, admin=True))
        return await self._relay.forward(request)

    def _is_admin(self, request: web.Request) -> bool:
        token = _bearer(request)
        return token.isascii() and secrets.compare_digest(token, self._controls.cluster.token)

    def _require_admin(self, request: web.Request) -> None:
        if not self._is_admin(request):
            raise Denied("the lab needs the admin's token")


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    host = request.headers.get("Host", "")
    name, _, port = host.partition(":")
    try:
        # Any port, so that it works through a tunnel.
        if name not in _HOSTS or not (port or "80").isdigit():
            raise Denied(f"the lab answers only as {' or '.join(_HOSTS)}")
        if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise Denied("the lab answers only its own page")
        return await handler(request)
    except KVStoreError as error:
        return _sent(problem_response(error))
    except web.HTTPException:
        raise
    except Exception:
        logger.exception("a handler failed")
        failure = KVStoreError("the lab failed to answer; lab.log has the cause")
        return _sent(problem_response(failure))


def _sent(response: Response) -> web.Response:
    return web.Response(body=response.body, status=response.status, headers=response.headers)


def _json(result: Any, status: int = 200) -> web.Response:
    return _sent(json_response(result, status))


def _bearer(request: web.Request) -> str:
    return bearer_token(request.headers.get("Authorization", ""))


async def _body(request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Invalid(f"bad body: {error!s:.200}") from None
