"""Answers: JSON for results, and problem details (RFC 9457) for every error."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from kvstore.api.json_values import to_json
from kvstore_client.errors import Invalid, KVStoreError, NotFound

JSON = "application/json"
BYTES = "application/octet-stream"
PROBLEM = "application/problem+json"

_WITHOUT_BODY = (204, 304)
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class KeyNotFound(NotFound):
    code = "key_not_found"


class RouteNotFound(NotFound):
    code = "route_not_found"


class MethodNotAllowed(Invalid):
    code = "method_not_allowed"
    http_status = 405


class Problem(Struct):
    title: str
    status: int
    code: str
    detail: str


@dataclass(slots=True)
class Response:
    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    """Written as they are, so none may hold a caller's text."""
    stream: AsyncIterator[bytes] | None = None
    """In place of the body. No part may be empty."""
    closes: bool = False

    def head(self, connection: str | None, may_chunk: bool = True) -> bytes:
        head = _first_lines(self.status, int(time.time()))
        for name, value in self.headers.items():
            head += f"{name}: {value}\r\n"
        if connection is not None:
            head += f"Connection: {connection}\r\n"
        if self.stream is not None:
            head += "Transfer-Encoding: chunked\r\n" if may_chunk else ""
        elif self.status not in _WITHOUT_BODY:
            head += f"Content-Length: {len(self.body)}\r\n"
        return (head + "\r\n").encode()


@lru_cache(16)
def _first_lines(status: int, second: int) -> str:
    date = formatdate(second, usegmt=True)
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nDate: {date}\r\n"


def json_response(result: Any, status: int = 200) -> Response:
    return Response(to_json(result), status, {"Content-Type": JSON, "Cache-Control": "no-store"})


def problem_response(error: KVStoreError, headers: dict[str, str] | None = None) -> Response:
    status = error.http_status
    # A message may quote input that was not UTF-8.
    detail = str(error).encode(errors="backslashreplace").decode()
    return Response(
        body=to_json(Problem(HTTPStatus(status).phrase, status, error.code, detail)),
        status=status,
        headers={
            "Content-Type": PROBLEM,
            "Cache-Control": "no-store",
            **_HEADERS_BY_STATUS.get(status, {}),
            **(headers or {}),
        },
    )
