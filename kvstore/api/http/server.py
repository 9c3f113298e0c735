"""From an HTTP connection to a handler. Whatever arrives, at worst its own connection closes.

This is aiohttp's low-level server: its router would normalise keys, and costs time.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from aiohttp.http_exceptions import LineTooLong
from aiohttp.web import BaseRequest, RequestHandler, Server, StreamResponse

from kvstore.api.http.call import Call, NodeView
from kvstore.api.http.callers import Callers, ClientFactory, bearer_token
from kvstore.api.http.metrics import Metrics
from kvstore.api.http.responses import MethodNotAllowed, problem_response
from kvstore.api.http.routes import ROUTES
from kvstore.api.http.routing import SESSION, Matcher, Route, unescape
from kvstore_client.errors import Invalid, KVStoreError, TooLarge, Unauthenticated
from kvstore_client.limits import KIB, size_text

logger = logging.getLogger(__name__)

_MAX_URL_BYTES = 64 * KIB  # a scan's four keys, with every byte escaped
_MAX_HEADER_BYTES = 8 * KIB


class HttpApi:
    def __init__(self, new_client: ClientFactory, status: Callable[[], dict[str, Any]]) -> None:
        self._callers = Callers(new_client)
        self._node = NodeView(status, Metrics(status))
        self._matcher = Matcher(ROUTES)
        self._server = Server(self._answer)

    def accept(self) -> asyncio.Protocol:
        return _Connection(
            self._server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            max_line_size=_MAX_URL_BYTES,
            max_field_size=_MAX_HEADER_BYTES,
            auto_decompress=False,
        )

    async def _answer(self, request: BaseRequest) -> StreamResponse:
        started_at, operation = time.monotonic(), "none"
        target = request.raw_path
        if not target.startswith("/"):  # the absolute form, as sent to a proxy
            target = request.rel_url.raw_path_qs
        path, _, query = target.partition("?")
        response: StreamResponse
        try:
            by_method, parameters = self._matcher.match(path)
            if route := by_method.get(request.method):
                operation = route.handler.__name__
                response = await self._run(route, request, parameters, query)
            else:
                allowed = ", ".join(sorted(by_method))
                refusal = MethodNotAllowed(f"this route takes {allowed}, not {request.method}")
                response = problem_response(refusal, {"Allow": allowed})
        except KVStoreError as error:
            response = problem_response(error)
        if not request.content.is_eof():  # the next bytes may or may not be the unread body
            response.force_close()
        self._node.metrics.observe(operation, response.status, time.monotonic() - started_at)
        return response

    async def _run(
        self, route: Route, request: BaseRequest, parameters: tuple[str, ...], query: str
    ) -> StreamResponse:
        headers, token, caller = request.headers, "", None
        if not route.public:
            token = bearer_token(headers.get("Authorization", ""))
            caller = self._callers.known(token) or await self._callers.admit(token)
        for name in route.refused_headers:
            if name in headers:
                raise Invalid(f"this route cannot honour {name}")
        if route.body is None and request.body_exists:
            raise Invalid("this route takes no body")
        call = Call(request, route.parse_query(query), self._node, caller)
        try:
            response = await route.handler(call, *map(unescape, parameters))
        except Unauthenticated:
            self._callers.forget(token)
            raise
        if call.opened is not None:
            response.headers[SESSION] = call.opened.session_token()
        return response


class _Connection(RequestHandler):
    """An exception that reached the loop would stop the node, so here it ends one connection.

    aiohttp's messages quote the request, which may hold a token, so none is logged or sent back.
    """

    __slots__ = ()

    def data_received(self, data: bytes) -> None:
        try:
            super().data_received(data)
        except Exception as error:
            self._give_up(error)

    async def start(self) -> None:
        try:
            await super().start()
        except Exception as error:
            self._give_up(error)

    def log_exception(self, *args: Any, **options: Any) -> None:
        self._give_up(options.get("exc_info"))

    def handle_error(
        self,
        request: BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> StreamResponse:
        error: KVStoreError
        if isinstance(exc, LineTooLong):
            error = TooLarge(
                f"the limit is {size_text(_MAX_URL_BYTES)} for the URL "
                f"and {size_text(_MAX_HEADER_BYTES)} for a header"
            )
        elif status == 400:
            error = Invalid("malformed HTTP; a URL's spaces and non-ASCII must be percent-encoded")
        else:
            logger.error("an HTTP handler failed", exc_info=exc)
            error = KVStoreError("the node failed to answer; its log has the cause")
        response = problem_response(error)
        response.force_close()
        return response

    def _give_up(self, error: object) -> None:
        logger.warning("closing an HTTP connection: %s", type(error).__name__)
        self.force_close()
