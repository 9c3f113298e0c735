"""One request as a handler sees it, and the reading of its body within the limits."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from kvstore.api.http.callers import Caller
from kvstore.api.http.connection import HttpConnection
from kvstore.api.http.conversion import convert, json_to_stored, stored_table
from kvstore.api.http.metrics import Metrics
from kvstore.api.http.parsing import Request
from kvstore.api.http.responses import BYTES
from kvstore.api.http.routing import SESSION
from kvstore.api.json_values import from_json
from kvstore_client import AsyncTable
from kvstore_client.errors import Invalid, TooLarge
from kvstore_client.limits import KIB, MAX_REQUEST_BYTES, MAX_VALUE_BYTES, size_text
from kvstore_client.values import encode_value

T = TypeVar("T")

_BODY_SECONDS = 60
_LARGE_DOCUMENT_BYTES = 256 * KIB


@dataclass
class NodeView:
    """What this node tells of itself without a token."""

    status: Callable[[], dict[str, Any]]
    metrics: Metrics
    draining: bool = False


@dataclass(slots=True)
class Call:
    request: Request
    connection: HttpConnection
    query: Any
    node: NodeView
    _caller: Caller | None
    opened: AsyncTable[bytes] | None = None
    """The table whose session token the answer carries."""
    _has_large_document: bool = False

    @property
    def caller(self) -> Caller:
        assert self._caller is not None, "a public route has no caller"
        return self._caller

    def table(self, name: str) -> AsyncTable[bytes]:
        if (session := self.header(SESSION)) is None:
            self.opened = self.caller.table(name)
        else:
            self.opened = stored_table(self.caller.client, name, session)
        return self.opened

    def header(self, name: str) -> str | None:
        return self.request.headers.get(name.lower())

    async def value(self) -> bytes:
        """The body as it will be stored. All but bytes is JSON, which curl labels a form."""
        media_type = self.request.headers.get("content-type", "").partition(";")[0]
        if media_type.strip().lower() == BYTES:
            return encode_value(await self._read(MAX_VALUE_BYTES, "value"))
        data = await self._read(MAX_REQUEST_BYTES, "request")
        return await convert(json_to_stored, data, len(data))

    async def body(self, shape: type[T]) -> T:
        data = await self._read(MAX_REQUEST_BYTES, "request") or b"{}"
        if len(data) > _LARGE_DOCUMENT_BYTES:
            await self.caller.large_document.acquire()
            self._has_large_document = True
        document = await convert(from_json, data, len(data))
        try:
            return msgspec.convert(document, shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise Invalid(f"bad body: {error!s:.200}") from None

    def end(self) -> None:
        if self._has_large_document:
            self.caller.large_document.release()

    async def _read(self, limit: int, what: str) -> bytes:
        request = self.request
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Invalid("send the body without a Content-Encoding")
        if request.headers.get("transfer-encoding", "chunked").lower() != "chunked":
            raise Invalid("the only Transfer-Encoding is chunked")
        if not request.complete:
            if (request.declared_bytes or 0) > limit:
                raise _too_large(what, limit)
            try:
                async with asyncio.timeout(_BODY_SECONDS):
                    await self.connection.receive_body(request, limit)
            except TimeoutError:
                raise Invalid(f"the body did not arrive within {_BODY_SECONDS} s") from None
        if len(request.body) > limit:
            raise _too_large(what, limit)
        data, request.body = bytes(request.body), bytearray()
        return data


def _too_large(what: str, limit: int) -> TooLarge:
    return TooLarge(f"the {what} is over the limit of {size_text(limit)}")
