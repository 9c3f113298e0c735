"""Requests come out the same however their bytes are cut, and within the limits."""

from itertools import pairwise
from random import Random

import pytest

from kvstore.api.http.parsing import MAX_HEAD_BYTES, RequestReader
from kvstore_client import Invalid, TooLarge

UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n1\r\nd\r\n1;x=y\r\ne\r\n0\r\nIf-Match: *\r\n\r\n"
SENT = [
    (b"GET /a?b=%20 HTTP/1.1\r\nX: 1 \r\nx:\t2\r\n\r\n", ("GET", "/a?b=%20", b"", "1, 2")),
    (b"PUT /b HTTP/1.1\r\nContent-Length: 003\r\n\r\nabc", ("PUT", "/b", b"abc", None)),
    (b"PUT /c HTTP/1.1\r\n" + CHUNKS, ("PUT", "/c", b"de", None)),
    (b"GET /d HTTP/1.1\r\n" + UPGRADE + b"\r\n", ("GET", "/d", b"", None)),
    (b"POST /e HTTP/1.1\r\n" + UPGRADE + b"Content-Length: 1\r\n\r\n7", ("POST", "/e", b"7", None)),
    (b"PUT /f HTTP/1.1\r\n" + UPGRADE + CHUNKS, ("PUT", "/f", b"de", None)),
]


@pytest.mark.parametrize("seed", range(30))
def test_any_cutting_gives_the_same_requests_and_leaves_little_counted(seed):
    random, reader = Random(seed), RequestReader()
    chosen = random.choices(SENT, k=12)
    data = b"".join(raw for raw, _ in chosen)
    cuts = sorted(random.sample(range(1, len(data)), random.choice((0, 5, len(data) - 1))))
    for start, end in pairwise([0, *cuts, len(data)]):
        reader.feed(data[start:end])
    assert reader.error is None
    for request, (_, expected) in zip(reader.requests, chosen, strict=True):
        assert (request.method, request.target, request.body, request.headers.get("x")) == expected
        assert request.complete and request.keeps_alive and "if-match" not in request.headers
        reader.release(request)
    assert 0 <= reader.held_bytes < 200


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        b"GET / HTTP/1.1\r\nX",
        b"GET / HTTP/1.1\r\nX: ",
        b"PUT / HTTP/1.1\r\n" + CHUNKS[:-4],
    ],
)
def test_a_line_that_never_ends_is_refused(start):
    reader = RequestReader()
    reader.feed(start)
    for _ in range(MAX_HEAD_BYTES // 4096 + 1):
        if reader.error is None:
            reader.feed(b"x" * 4096)
    assert isinstance(reader.error, TooLarge)


@pytest.mark.parametrize(
    "framing",
    [
        b"Content-Length: 1\r\nContent-Length: 2",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked",
        b"Content-Length: -1",
        b"Content-Length: " + b"9" * 30,
        b"Content-Length : 1",
    ],
)
def test_a_body_whose_end_is_in_doubt_is_refused(framing):
    reader = RequestReader()
    reader.feed(b"PUT / HTTP/1.1\r\n" + framing + b"\r\n\r\n")
    assert isinstance(reader.error, Invalid) and not reader.requests
