"""One client's connection in the binary protocol. Bad bytes close it and nothing else.

Its requests are taken one at a time, each as a job in its lane and under a claim on the node's
memory. When it must wait for either, or stops taking its answers, it is no longer read.
"""

import logging
from collections import deque
from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec import Raw

from kvstore.api.crowd import READ_AHEAD_BYTES, SLICE_BYTES, Claim, Crowd
from kvstore.api.router import Router
from kvstore.monitoring.traffic import Traffic
from kvstore.protocol import Outcome, Request, encode, refusal_of
from kvstore.turns import Lane
from kvstore_client import limits, wire

logger = logging.getLogger(__name__)

Hint = tuple[str | None, list[str]]
"""The leader's address, and every member's."""

_MOST_UNANSWERED_BYTES = 16 * limits.MIB
_REQUEST_OVERHEAD_BYTES = 2 * limits.KIB
_PUT_OFF_BYTES = _MOST_UNANSWERED_BYTES // 256  # the weight of a request that is over its rate
_MOST_UNSENT_BYTES = 32 * limits.MIB
_LARGE_REPLY_BYTES = 256 * limits.KIB  # more than any write's

_decode_request = msgspec.msgpack.Decoder(Request).decode
_skip = msgspec.msgpack.Decoder(Raw).decode
_NESTING_MARGIN = b"\x91" * 400  # that many arrays, one inside the other


def _request_in(body: bytes) -> Request:
    # How deep a decoder can go depends on the stack. A request that only just passed here would
    # overflow where it is decoded again: on the leader, or as every replica applies it.
    if len(body) > len(_NESTING_MARGIN):
        _skip(_NESTING_MARGIN + body)
    return _decode_request(body)


class Transport(Protocol):
    def write(self, data: bytes, /) -> None: ...
    def abort(self) -> None: ...
    def pause_reading(self) -> None: ...
    def resume_reading(self) -> None: ...
    def get_write_buffer_size(self) -> int: ...


class Connection:
    def __init__(
        self,
        router: Router,
        transport: Transport,
        hint: Callable[[], Hint],
        traffic: Traffic,
        lane: Lane,
        crowd: Crowd | None,
    ) -> None:
        """Without a crowd it claims nothing: that is for HTTP, which has claimed already."""
        self._counting = traffic.counting
        self._router = router
        self._transport = transport
        self._hint = hint
        self._lane = lane
        self._seat = None if crowd is None else crowd.admit(transport)
        self._reader = wire.FrameReader(limits.MAX_REQUEST_BYTES)
        self._chunks: deque[bytes] = deque()
        self._bodies: deque[bytes] = deque()
        self._claim: Claim | None = None
        """For the next request, which may still be arriving."""
        self._unanswered_bytes = self._last_id = 0
        self._unsent: deque[bytes] = deque()
        self._sent_of_first_bytes = 0
        self._introduced = self._closed = self._paused = self._client_stalled = False
        self._stepping = self._dismissed = False

    def received(self, data: bytes) -> None:
        self._chunks.append(data)
        seat, lane = self._seat, self._lane
        if seat is None:  # it is one whole request, and nothing can hold back the next
            lane.run(self._step)
            return
        seat.unread_bytes += len(data)
        seat.count(len(data))
        while not self._stepping and self._can_step() and lane.ready:
            lane.run(self._step, in_turn=True)
            if not (self._bodies or self._chunks or self._paused):
                return
        self._go_on()

    def closed(self) -> None:
        self._closed = True
        for buffer in (self._chunks, self._bodies, self._unsent):
            buffer.clear()
        self._reader, self._claim = wire.FrameReader(limits.MAX_REQUEST_BYTES), None
        self._lane.close()
        if self._seat is not None:
            self._seat.leave()

    @property
    def is_idle(self) -> bool:
        return self._closed or not (self._unanswered_bytes or self._unsent)

    def announce(self, goodbye: bool = False) -> None:
        """Tells the client of the members. After a goodbye, no further request is executed."""
        if not self._closed:
            self._introduced, self._dismissed = False, self._dismissed or goodbye
            self._send(0, Outcome((wire.GOODBYE, ""), [self._last_id]) if goodbye else Outcome())

    def set_client_stalled(self, stalled: bool) -> None:
        """Whether the client has stopped taking replies."""
        self._client_stalled = stalled
        self._lane.hold(stalled)
        if not stalled:
            self._flush()

    # Requests

    def _can_step(self) -> bool:
        if not (self._bodies or self._chunks):
            return False
        if self._claim is not None:
            return self._claim.granted
        return self._unanswered_bytes <= _MOST_UNANSWERED_BYTES

    def _go_on(self) -> None:
        """Never takes a request itself, so it is safe in the middle of anything."""
        if not self._stepping and self._can_step():
            self._stepping = True
            self._lane.run_later(self._step_in_turn)
        seat = self._seat
        if seat is not None and not seat.gone:
            behind = bool(self._chunks or self._bodies)
            pause = behind and seat.unread_bytes > READ_AHEAD_BYTES
            if pause != self._paused:
                self._paused = pause
                (self._transport.pause_reading if pause else self._transport.resume_reading)()

    def _step_in_turn(self) -> None:
        if self._can_step():
            self._step()
        self._stepping = False
        self._go_on()

    def _step(self) -> None:
        """Takes at most one request."""
        bodies, seat = self._bodies, self._seat
        try:
            if not bodies and self._chunks:
                bodies += self._reader.feed(self._chunks.popleft())
            size_bytes = len(bodies[0]) if bodies else self._reader.awaited_bytes
            if seat is not None and self._claim is None and (bodies or size_bytes):
                self._claim = seat.claim(size_bytes + _REQUEST_OVERHEAD_BYTES, self._on_granted)
                if not self._claim.granted:
                    return
                seat.unread_bytes -= size_bytes + wire.FRAME_HEADER_BYTES
            if not bodies:
                return
            request = _request_in(bodies.popleft())
        except (wire.ProtocolError, ValueError, RecursionError) as error:
            logger.warning("closing a client's connection: %s", error)
            self.closed()
            self._transport.abort()
            return
        claim, self._claim = self._claim, None
        self._handle(request, claim)

    def _on_granted(self) -> None:
        assert self._seat is not None and self._claim is not None
        size_bytes = self._claim.size_bytes - _REQUEST_OVERHEAD_BYTES
        self._seat.unread_bytes -= size_bytes + wire.FRAME_HEADER_BYTES
        self._go_on()

    def _handle(self, request: Request, claim: Claim | None) -> None:
        request_id, proves_token = request.id, request.verb != "ping"
        if self._dismissed and request_id:
            if claim is not None:
                claim.seat.release(claim)
            return
        self._last_id, extra_bytes = request_id or self._last_id, 0
        if claim is not None:
            self._unanswered_bytes += claim.size_bytes

        def reply(outcome: Outcome | Raw) -> None:
            if claim is not None:
                seat, was_full = claim.seat, self._unanswered_bytes > _MOST_UNANSWERED_BYTES
                self._unanswered_bytes -= claim.size_bytes + extra_bytes
                seat.release(claim)
                if not seat.known and proves_token and refusal_of(outcome) is None:
                    seat.recognise()
                if was_full:
                    self._go_on()
            if not self._closed:
                self._send(request_id, outcome)

        if claim is None and self._lane.expired:
            reply(Outcome.retry("the node is overloaded"))
        elif self._router.handle(request, self._counting(request, reply)) and claim is not None:
            extra_bytes = _PUT_OFF_BYTES
            self._unanswered_bytes += extra_bytes

    # Replies

    def _send(self, request_id: int, outcome: Outcome | Raw) -> None:
        hint, seat = None, self._seat
        if not self._introduced or isinstance(outcome, Raw):
            self._introduced, hint = True, self._hint()
        body = encode((request_id, hint, outcome))
        # Holding the lane does not stop the answers that other nodes are already making.
        if len(body) > _LARGE_REPLY_BYTES and seat and seat.unsent_bytes > _MOST_UNSENT_BYTES:
            body = encode((request_id, hint, Outcome.in_doubt("the client is reading too slowly")))
        self._write(wire.frame(body))

    def _write(self, frame: bytes) -> None:
        seat = self._seat
        if seat is None:
            self._transport.write(frame)
        elif not seat.gone:
            if self._unsent or len(frame) > SLICE_BYTES:
                self._unsent.append(frame)
                seat.unsent_bytes += len(frame)
                self._flush()
            else:
                self._transport.write(frame)
            seat.count(len(frame))

    def _flush(self) -> None:
        seat = self._seat
        while seat is not None and self._unsent and not (self._client_stalled or seat.gone):
            frame, start = self._unsent[0], self._sent_of_first_bytes
            self._sent_of_first_bytes = end = start + SLICE_BYTES
            if end >= len(frame):
                self._unsent.popleft()
                self._sent_of_first_bytes = 0
                seat.unsent_bytes -= len(frame)
            self._transport.write(frame[start:end])
            seat.count(0)
