"""One HTTP connection. Whatever arrives, at worst it closes, and it takes no more than its share.

One task parses, answers and writes, a request at a time. Each of its steps runs in the connection's
lane, and what it holds counts in the node's crowd, just as on the binary port.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import cast

from kvstore.api.crowd import OWN_BYTES, READ_AHEAD_BYTES, SLICE_BYTES, Claim, Crowd
from kvstore.api.http.parsing import Request, RequestReader
from kvstore.api.http.responses import Response, problem_response
from kvstore.api.http.stepping import in_turns, wake
from kvstore.turns import Lane
from kvstore_client.errors import Invalid, KVStoreError
from kvstore_client.limits import KIB

logger = logging.getLogger(__name__)

Answerer = Callable[[Request, "HttpConnection"], Awaitable[Response]]

_PARSED_AT_ONCE_BYTES = 4 * KIB  # it could be all tiny requests, which grow thirtyfold
_GATHERED_BYTES = 4 * KIB
_LINGER_SECONDS = 10


class HttpConnection(asyncio.Protocol):
    def __init__(
        self, answer: Answerer, lane: Lane, crowd: Crowd, connections: set["HttpConnection"]
    ) -> None:
        """It is among the connections while it is open."""
        self._answer, self._lane, self._crowd, self._connections = answer, lane, crowd, connections
        self._loop = asyncio.get_running_loop()
        self._reader = RequestReader()
        self._chunks: deque[bytes] = deque()
        self._unparsed_bytes = self._parsed_of_first_bytes = 0
        self._unwritten = b""
        self._claim: Claim | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._news: asyncio.Future[None] | None = None
        """What the task awaits when it needs input, room or a reader. Any of them wakes it."""
        self._answering = self._held_back = self._client_stalled = self._closing = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.seat = self._crowd.admit(self._transport)
        self._connections.add(self)
        self._task = self._loop.create_task(self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self.seat.leave()
        if self._linger is not None:
            self._linger.cancel()
        self._chunks.clear()
        self._wake()

    def data_received(self, data: bytes) -> None:
        if self._closing or not data:
            return
        self._chunks.append(data)
        self._unparsed_bytes += len(data)
        self.seat.unread_bytes += len(data)
        self.seat.count(len(data))
        if self._unparsed_bytes > READ_AHEAD_BYTES and not (self._held_back or self.seat.gone):
            self._held_back = True
            self._transport.pause_reading()
        self._wake()

    def pause_writing(self) -> None:
        self._client_stalled = True

    def resume_writing(self) -> None:
        self._client_stalled = False
        self._wake()

    @property
    def busy(self) -> bool:
        """Whether a request has arrived whose answer has not wholly left."""
        begun = self._answering or self._chunks or self._reader.requests or self._unwritten
        return bool(begun or self._transport.get_write_buffer_size())

    async def receive_body(self, request: Request, limit: int) -> None:
        """Once the node has room for it. It stops soon after the limit."""
        length = request.declared_bytes
        self._claim = self.seat.claim(length or limit, self._wake)
        while not self._claim.granted:
            await self._next_news()
        if request.headers.get("expect", "").lower() == "100-continue" and request.version == "1.1":
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        while not request.complete and len(request.body) <= limit:
            if self._reader.error is not None:
                raise Invalid("the body is badly chunked")
            if self._chunks:
                self._parse(max((length or 0) - len(request.body), _PARSED_AT_ONCE_BYTES))
                if length is None and self._chunks:  # tiny chunks are slow to parse
                    await asyncio.sleep(0)
            else:
                await self._next_news()
        if length is None and len(request.body) <= OWN_BYTES:  # a long poll must not keep the room
            self.seat.release(self._claim)
            self._claim = self.seat.claim(len(request.body), self._wake)

    async def _serve(self) -> None:
        """An exception that reached the loop would stop the node, so here it ends a connection."""
        try:
            with suppress(ConnectionError):
                while True:
                    if not (self._chunks or self._reader.requests or self._reader.error):
                        await self._next_news()
                    elif not await in_turns(self._lane, self._take_request()):
                        break
        except Exception:
            logger.exception("closing an HTTP connection")
            self._transport.abort()
        finally:
            self._claim = None
            self._reader.close()

    async def _take_request(self) -> bool:
        """At most one. Returns whether the connection goes on."""
        reader = self._reader
        if self._chunks and not reader.requests and reader.error is None:
            self._parse(_PARSED_AT_ONCE_BYTES)
        if not reader.requests:
            if reader.error is not None:
                refusal = problem_response(reader.error)
                self._write(refusal.head("close") + refusal.body)
                self._close(linger=True)
            return reader.error is None
        if self.seat.gone:
            return False
        request, self._answering = reader.requests.popleft(), True
        try:
            response = await self._answer(request, self)
        except ConnectionError:
            raise
        except Exception:
            logger.exception("an HTTP handler failed")
            failure = KVStoreError("the node failed to answer; its log has the cause")
            response = problem_response(failure)
        self._release(request)
        # After a body that was left unread, nothing says where the next request starts.
        stays = request.keeps_alive and request.complete and not response.closes
        await self._respond(request, response, stays)
        self._answering = False
        if not stays:
            self._close(linger=not request.complete or bool(self._chunks))
        return stays

    # Input

    def _parse(self, most_bytes: int) -> None:
        chunk, start = self._chunks[0], self._parsed_of_first_bytes
        data = chunk[start : start + most_bytes]
        self._parsed_of_first_bytes += len(data)
        if self._parsed_of_first_bytes == len(chunk):
            self._chunks.popleft()
            self._parsed_of_first_bytes = 0
            self._unparsed_bytes -= len(chunk)
        self._reader.feed(data)
        self.seat.unread_bytes = self._unparsed_bytes + self._reader.held_bytes
        if self._held_back and not self._chunks:
            self._read_on()

    def _read_on(self) -> None:
        self._held_back = False
        if not self.seat.gone:
            self._transport.resume_reading()

    def _release(self, request: Request) -> None:
        if self._claim is not None:
            self.seat.release(self._claim)
            self._claim = None
            request.body.clear()
        request.headers, request.target = {}, ""  # or a stream would keep them, uncounted
        self._reader.release(request)
        self.seat.unread_bytes = self._unparsed_bytes + self._reader.held_bytes

    def _next_news(self) -> asyncio.Future[None]:
        if self.seat.gone:
            raise ConnectionResetError
        self._news = self._loop.create_future()
        return self._news

    def _wake(self) -> None:
        if self._news is not None:
            wake(self._news)

    # Output

    def _respond(self, request: Request, response: Response, stays: bool) -> Awaitable[None]:
        old = request.version == "1.0"
        head = response.head("close" if not stays else "keep-alive" if old else None, not old)
        body, response.body = response.body, b""  # so that only what is counted is held
        if request.method == "HEAD":
            return self._send(head)
        if response.stream is not None:
            return self._send_stream(head, response.stream, chunked=not old)
        return self._send(head + body)

    async def _send_stream(self, head: bytes, stream: AsyncIterator[bytes], chunked: bool) -> None:
        await self._send(head)
        async for data in stream:
            await self._send(b"%x\r\n%b\r\n" % (len(data), data) if chunked else data)
        if chunked:
            await self._send(b"0\r\n\r\n")

    async def _send(self, data: bytes) -> None:
        """As fast as the client reads."""
        seat, start = self.seat, 0
        seat.unsent_bytes = len(data)
        while start < len(data):
            seat.count(0 if start else len(data))
            self._write(data[start : (start := start + SLICE_BYTES)])
            while self._client_stalled:
                await self._next_news()
        seat.unsent_bytes = 0

    def _write(self, data: bytes) -> None:
        if self.seat.gone or self._transport.is_closing():
            raise ConnectionResetError
        if not self._unwritten:
            # Answers that were made together leave together, which wakes their reader less often.
            self._loop.call_soon(self._flush)
        self._unwritten += data
        if len(self._unwritten) > _GATHERED_BYTES:
            self._flush()

    def _flush(self) -> None:
        data, self._unwritten = self._unwritten, b""
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def _close(self, linger: bool) -> None:
        """Closing with bytes unread would reset the connection, and could lose the answer."""
        self._flush()
        self._closing = True
        self._chunks.clear()
        self.seat.unread_bytes = 0
        if not linger:
            self._transport.close()
            return
        if self._held_back:
            self._read_on()
        if self._transport.is_closing():
            return
        if self._transport.can_write_eof():
            self._transport.write_eof()
        self._linger = self._loop.call_later(_LINGER_SECONDS, self._transport.close)
