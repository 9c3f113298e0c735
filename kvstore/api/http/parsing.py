"""From a connection's bytes to requests, within the limits. llhttp does the parsing."""

from collections import deque
from dataclasses import dataclass, field

import httptools

from kvstore_client.errors import Invalid, KVStoreError, TooLarge
from kvstore_client.limits import KIB, size_text

MAX_URL_BYTES = 64 * KIB  # a scan's four keys, with every byte escaped
MAX_HEADER_BYTES = 8 * KIB
MAX_HEAD_BYTES = 128 * KIB

_MOST_HEADERS = 128
_REQUEST_OVERHEAD_BYTES = 512


@dataclass(slots=True)
class Request:
    method: str
    target: str
    headers: dict[str, str]
    """By lower-case name. Repeats are joined into a list, as HTTP defines them."""
    version: str
    keeps_alive: bool
    held_bytes: int
    """Roughly what it takes of memory, apart from a body that is read later."""
    body: bytearray = field(default_factory=bytearray)
    """As much as has been parsed."""
    complete: bool = False

    @property
    def declared_bytes(self) -> int | None:
        """The body's length, unless it comes in chunks."""
        if "transfer-encoding" in self.headers:
            return None
        return int(self.headers.get("content-length", "").lstrip("0") or 0)


class RequestReader:
    """No error quotes the request, which may hold a token."""

    def __init__(self) -> None:
        self.requests: deque[Request] = deque()
        """Those whose heads are whole. The last may still be getting its body."""
        self.error: KVStoreError | None = None
        """What is wrong with the bytes after them. Nothing more may be fed."""
        self.held_bytes = 0
        """By an unfinished head, and by each request until it is released."""
        self._parser = httptools.HttpRequestParser(self)
        self._unfinished_bytes = 0
        self._target = b""
        self._headers: dict[str, str] = {}
        self._receiving: Request | None = None

    def feed(self, data: bytes) -> None:
        self._unfinished_bytes += len(data)
        self.held_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self.error = self.error or Invalid(
                    "malformed HTTP; a URL's spaces and non-ASCII must be percent-encoded"
                )
                return
        if self._unfinished_bytes > MAX_HEAD_BYTES:  # the parser would buffer a line for ever
            self.error = _too_large()

    def release(self, request: Request) -> None:
        self.held_bytes -= request.held_bytes

    def close(self) -> None:
        """It and its parser refer to each other, and the node seldom collects cycles."""
        self.requests.clear()
        self._parser = httptools.HttpRequestParser(None)
        self._receiving = self.error = None

    def _decline_upgrade(self) -> bytes:
        """The parser skips such a request's body, so a new one is given a head that leads into it.

        Java's client and `curl --http2` ask for an upgrade on ordinary requests.
        """
        self._parser = httptools.HttpRequestParser(self)
        request = self._receiving = self.requests[-1]
        request.complete, length = False, request.declared_bytes
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        return f"PUT / HTTP/1.1\r\n{framing}\r\n\r\n".encode()

    # The parser's callbacks

    def on_url(self, part: bytes) -> None:
        self._target += part
        if len(self._target) > MAX_URL_BYTES:
            self.error = _too_large()
            raise self.error

    def on_header(self, raw_name: bytes, raw_value: bytes) -> None:
        if self._receiving is not None:  # a trailer, which comes too late to count
            return
        headers, name = self._headers, raw_name.decode().lower()
        value = raw_value.rstrip().decode(errors="surrogateescape")
        if name in headers:
            value = f"{headers[name]}, {value}"
        if len(name) + len(value) > MAX_HEADER_BYTES or len(headers) == _MOST_HEADERS:
            self.error = _too_large()
            raise self.error
        headers[name] = value

    def on_headers_complete(self) -> None:
        parser = self._parser
        if self._receiving is None:
            self._receiving = Request(
                parser.get_method().decode(),
                self._target.decode(errors="surrogateescape"),
                self._headers,
                parser.get_http_version(),
                parser.should_keep_alive(),
                self._unfinished_bytes + _REQUEST_OVERHEAD_BYTES,
            )
            self.requests.append(self._receiving)
            self.held_bytes += _REQUEST_OVERHEAD_BYTES
            self._unfinished_bytes = 0
        self._target, self._headers = b"", {}

    def on_body(self, part: bytes) -> None:
        assert self._receiving is not None
        self._receiving.body += part
        self.held_bytes -= self._unfinished_bytes
        self._unfinished_bytes = 0

    def on_message_complete(self) -> None:
        assert self._receiving is not None
        self._receiving.complete, self._receiving = True, None


def _too_large() -> TooLarge:
    return TooLarge(
        f"the limit is {size_text(MAX_URL_BYTES)} for the URL, {size_text(MAX_HEADER_BYTES)} for "
        f"a header, and {_MOST_HEADERS} headers or {size_text(MAX_HEAD_BYTES)} in all"
    )
