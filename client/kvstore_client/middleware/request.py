"""What the three middlewares share."""

import json
from collections.abc import Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    contextmanager,
    nullcontext,
)
from contextvars import ContextVar
from http import HTTPStatus
from typing import Any, NamedTuple, overload

from kvstore_client.blocking import Client
from kvstore_client.blocking_scopes import Part
from kvstore_client.client import AsyncClient
from kvstore_client.errors import Invalid, KVStoreError
from kvstore_client.transactions import AsyncPart

HEADER = "Kvstore-Transaction"
CALL_HEADER = "Kvstore-Call"
PROBLEM = "application/problem+json"

_joined: ContextVar[Part | AsyncPart | None] = ContextVar("kvstore participant", default=None)


def transaction_headers(transaction: Part | AsyncPart, call: str | None = None) -> dict[str, str]:
    """For a request to another service. Requests with the same `call` are retries of each other."""
    if call is not None and not (call.isascii() and call.isprintable() and call == call.strip()):
        raise Invalid("a call's name must be printable ASCII, to travel in a header")
    return {HEADER: transaction.handle} | ({} if call is None else {CALL_HEADER: call})


@overload
def request_transaction(client: Client) -> AbstractContextManager[Part]: ...
@overload
def request_transaction(client: AsyncClient) -> AbstractAsyncContextManager[AsyncPart]: ...
def request_transaction(client: Client | AsyncClient) -> Any:
    """The caller's transaction if the request carried one, and otherwise a new one."""
    part = _joined.get()
    if part is None:
        return client.transaction()
    if isinstance(part, Part) != isinstance(client, Client):
        raise Invalid("the handler and the middleware must both use Client, or both AsyncClient")
    return nullcontext(part)


@contextmanager
def serving(part: Part | AsyncPart) -> Iterator[None]:
    token = _joined.set(part)
    try:
        yield
    finally:
        _joined.reset(token)


class Refusal(NamedTuple):
    """The answer when the middleware could not join, or could not finish."""

    status: HTTPStatus
    body: bytes

    @classmethod
    def of(cls, error: KVStoreError) -> "Refusal":
        # The service's own token is not the caller's business, nor its fault.
        status = HTTPStatus(503 if error.http_status in (401, 403) else error.http_status)
        problem = {
            "title": status.phrase,
            "status": status,
            "code": error.code,
            "detail": str(error),
        }
        return cls(status, json.dumps(problem).encode())


def succeeded(status: int) -> bool:
    return status < HTTPStatus.BAD_REQUEST
