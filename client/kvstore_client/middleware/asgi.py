"""For FastAPI, Starlette and any other ASGI application."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from kvstore_client.client import AsyncClient
from kvstore_client.errors import KVStoreError
from kvstore_client.middleware.request import (
    CALL_HEADER,
    HEADER,
    PROBLEM,
    Refusal,
    serving,
    succeeded,
)

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class AsgiMiddleware:
    def __init__(
        self, app: Callable[[Message, Receive, Send], Awaitable[None]], client: AsyncClient
    ) -> None:
        self._app, self._client = app, client

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        handle = _header(scope, HEADER) if scope["type"] == "http" else None
        if handle is None:
            await self._app(scope, receive, send)
            return
        try:
            part = await self._client.join(handle, _header(scope, CALL_HEADER))
        except KVStoreError as error:
            await _refuse(send, error)
            return
        refused = False

        async def settle_then_send(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start":
                try:
                    await (part.leave() if succeeded(message["status"]) else part.abort())
                except KVStoreError as error:
                    refused = True
                    await _refuse(send, error)
            if not refused:
                await send(message)

        try:
            with serving(part):
                await self._app(scope, receive, settle_then_send)
        finally:
            await part.abort()  # does nothing once it has left


def _header(scope: Message, name: str) -> str | None:
    wanted = name.lower().encode()
    return next((value.decode("latin-1") for key, value in scope["headers"] if key == wanted), None)


async def _refuse(send: Send, error: KVStoreError) -> None:
    status, body = Refusal.of(error)
    headers = [(b"content-type", PROBLEM.encode()), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": int(status), "headers": headers})
    await send({"type": "http.response.body", "body": body})
