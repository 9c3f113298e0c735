"""From an HTTP request to its handler."""

import asyncio
import re
import time

from kvstore.api.crowd import Crowd
from kvstore.api.http.call import Call, NodeView
from kvstore.api.http.callers import Callers, ClientFactory, bearer_token
from kvstore.api.http.connection import HttpConnection
from kvstore.api.http.conversion import CONVERTER
from kvstore.api.http.metrics import Metrics
from kvstore.api.http.parsing import Request
from kvstore.api.http.responses import MethodNotAllowed, Response, problem_response
from kvstore.api.http.routes import ROUTES
from kvstore.api.http.routing import SESSION, Matcher, Route, unescape
from kvstore.monitoring.monitor import Monitor
from kvstore.turns import Lane, Turns
from kvstore_client.errors import Invalid, KVStoreError, Unauthenticated

_IDLE_SECONDS = 0.25
_ORIGIN = re.compile(r"^\w+://[^/?]*")


class HttpApi:
    def __init__(
        self,
        new_client: ClientFactory,
        monitor: Monitor,
        turns: Turns,
        crowd: Crowd,
    ) -> None:
        self._turns, self._crowd = turns, crowd
        self._callers = Callers(new_client)
        self._node = NodeView(monitor.node_status, Metrics(monitor))
        self._matcher = Matcher(ROUTES)
        self._connections: set[HttpConnection] = set()

    def accept(self) -> asyncio.Protocol:
        return HttpConnection(self._answer, Lane(self._turns), self._crowd, self._connections)

    async def drain(self) -> None:
        """Ends keep-alive, and returns once no request is in flight. The caller sets the deadline.

        An idle connection is left a moment to send one more, since closing it would race that.
        """
        self._node.draining = True
        await asyncio.sleep(_IDLE_SECONDS)
        while any(connection.busy for connection in self._connections):
            await asyncio.sleep(_IDLE_SECONDS / 10)

    async def _answer(self, request: Request, connection: HttpConnection) -> Response:
        started_at, operation, target = time.monotonic(), "none", request.target
        if not target.startswith("/"):  # the absolute form, as sent to a proxy
            target = _ORIGIN.sub("", target)
        path, _, query = target.partition("?")
        try:
            by_method, parameters = self._matcher.match(path)
            if route := by_method.get(request.method):
                operation = route.handler.__name__
                response = await self._run(route, request, connection, parameters, query)
            else:
                allowed = ", ".join(sorted(by_method))
                refusal = MethodNotAllowed(f"this route takes {allowed}, not {request.method}")
                response = problem_response(refusal, {"Allow": allowed})
        except KVStoreError as error:
            response = problem_response(error)
        response.closes |= self._node.draining
        self._node.metrics.observe(operation, response.status, time.monotonic() - started_at)
        return response

    async def _run(
        self,
        route: Route,
        request: Request,
        connection: HttpConnection,
        parameters: tuple[str, ...],
        query: str,
    ) -> Response:
        token, caller = "", None
        if not route.public:
            token = bearer_token(request.headers.get("authorization", ""))
            caller = self._callers.known(token) or await self._callers.admit(token)
            if CONVERTER.get(None) is not caller.converter:
                CONVERTER.set(caller.converter)
            if not connection.seat.known:
                connection.seat.recognise()
        for name in route.refused_headers:
            if name in request.headers:
                raise Invalid(f"this route cannot honour {route.refused_headers[name]}")
        if route.body is None and (request.body or not request.complete):
            raise Invalid("this route takes no body")
        call = Call(request, connection, route.parse_query(query), self._node, caller)
        try:
            response = await route.handler(call, *map(unescape, parameters))
        except Unauthenticated:
            self._callers.forget(token)
            raise
        finally:
            call.end()
        if call.opened is not None:
            response.headers[SESSION] = call.caller.session_token(call.opened)
        return response
