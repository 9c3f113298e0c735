"""For Flask, Django and any other WSGI application."""

from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from kvstore_client.blocking import Client
from kvstore_client.errors import KVStoreError
from kvstore_client.middleware.request import (
    CALL_HEADER,
    HEADER,
    PROBLEM,
    Refusal,
    serving,
    succeeded,
)


class WsgiMiddleware:
    """The answer to a request inside a transaction is buffered, since making it may still write."""

    def __init__(self, app: WSGIApplication, client: Client) -> None:
        self._app, self._client = app, client

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        handle = _header(environ, HEADER)
        if handle is None:
            return self._app(environ, start_response)
        try:
            part = self._client.join(handle, _header(environ, CALL_HEADER)).begin()
        except KVStoreError as error:
            return _refuse(start_response, error)
        try:
            with serving(part):
                status, headers, body = self._run(environ)
            if succeeded(int(status.split()[0])):
                try:
                    part.leave()
                except KVStoreError as error:
                    return _refuse(start_response, error)
        finally:
            part.abort()  # does nothing once it has left
        start_response(status, headers)
        return body

    def _run(self, environ: WSGIEnvironment) -> tuple[str, list[tuple[str, str]], list[bytes]]:
        started: list[tuple[str, list[tuple[str, str]]]] = []
        body: list[bytes] = []

        def start(
            status: str, headers: list[tuple[str, str]], exc_info: Any = None, /
        ) -> Callable[[bytes], object]:
            started.append((status, headers))
            return body.append

        chunks = self._app(environ, start)
        try:
            body.extend(chunks)
        finally:
            if hasattr(chunks, "close"):
                chunks.close()
        return *started[-1], body


def _header(environ: WSGIEnvironment, name: str) -> str | None:
    value: str | None = environ.get(f"HTTP_{name.upper().replace('-', '_')}")
    return value


def _refuse(start_response: StartResponse, error: KVStoreError) -> list[bytes]:
    status, body = Refusal.of(error)
    headers = [("Content-Type", PROBLEM), ("Content-Length", str(len(body)))]
    start_response(f"{status.value} {status.phrase}", headers)
    return [body]
