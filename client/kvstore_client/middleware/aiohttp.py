"""For aiohttp's server: `web.Application(middlewares=[aiohttp_middleware(kv)])`."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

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


def aiohttp_middleware(client: AsyncClient) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        handle = request.headers.get(HEADER)
        if handle is None:
            return await handler(request)
        try:
            part = await client.join(handle, request.headers.get(CALL_HEADER))
        except KVStoreError as error:
            return _refusal(error)
        response: web.StreamResponse
        try:
            try:
                with serving(part):
                    response = await handler(request)
            except web.HTTPException as raised:  # a redirect is raised too, and is no failure
                response = raised
            if succeeded(response.status):
                try:
                    await part.leave()
                except KVStoreError as error:
                    return _refusal(error)
        finally:
            await part.abort()  # does nothing once it has left
        if isinstance(response, web.HTTPException):
            raise response
        return response

    return middleware


def _refusal(error: KVStoreError) -> web.Response:
    status, body = Refusal.of(error)
    return web.Response(status=status, body=body, content_type=PROBLEM)
