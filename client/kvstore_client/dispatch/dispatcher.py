"""Carries batches to the cluster until each is answered or reaches its deadline.

The invariant: a write is sent again after a doubtful attempt only under the same session and
sequence number, which the cluster deduplicates. Otherwise its caller gets `OutcomeUnknown`.
"""

import math
from typing import Any

from kvstore_client import wire
from kvstore_client.dispatch.batch import Batch, Route, TableInfo, Waiter
from kvstore_client.dispatch.directory import Directory
from kvstore_client.dispatch.link import PING_AFTER_SECONDS, STOPPING, Host, Link
from kvstore_client.dispatch.numbering import OPEN_SESSION, Numbering
from kvstore_client.errors import KVStoreError, Restored, TableNotFound, Unavailable
from kvstore_client.limits import KIB
from kvstore_client.sessions import joined
from kvstore_client.url import Endpoint

_FULL_BATCH_BYTES = 256 * KIB
_LAST_CALL_SECONDS = 0.05
_CLOSED = "the client is closed"


class Dispatcher:
    def __init__(self, endpoint: Endpoint, host: Host) -> None:
        self._token = endpoint.token
        self._host = host
        self._directory = Directory(endpoint)
        self._links: dict[str, Link] = {}
        self._filling: dict[Route, Batch] = {}
        self._unsent: list[Batch] = []
        # Waiting out a retry's delay or, if `retry_at` is infinite, for a connection.
        self._parked: list[Batch] = []
        self._numbering = Numbering(host.now, self.submit)
        self._alarm_at = math.inf
        self._pulse_at = 0.0
        self._closed = False

    def submit(self, route: Route, operation: Any, size_bytes: int, waiter: Waiter) -> None:
        batch = self._filling.get(route)
        if batch is None:
            if self._closed:
                raise Unavailable(_CLOSED)
            if not self._unsent:
                self._host.call_soon(self._flush)
            batch = Batch(route, self._host.now())
            self._unsent.append(batch)
            if route.joins:
                self._filling[route] = batch
        batch.operations.append(operation)
        batch.waiters.append(waiter)
        batch.size_bytes += size_bytes
        if batch.size_bytes > _FULL_BATCH_BYTES or len(batch.waiters) == route.most:
            self._filling.pop(route, None)

    def close(self) -> None:
        self._closed = True
        for link in list(self._links.values()):
            link.close(_CLOSED)
        for batch in [*self._unsent, *self._parked]:
            batch.fail(Unavailable(_CLOSED))
        self._filling, self._unsent, self._parked = {}, [], []
        self._numbering.fail_waiting(Unavailable(_CLOSED))

    # Sending

    def _flush(self) -> None:
        batches, self._unsent = self._unsent, []
        self._filling.clear()
        for batch in batches:
            self._send(batch)

    def _send(self, batch: Batch) -> None:
        now = self._host.now()
        route, needs_leader = batch.route, batch.needs_leader
        if now >= batch.deadline or batch.abandoned:
            batch.time_out()
            return
        self._wake_by(min(batch.deadline, now + PING_AFTER_SECONDS))
        table = route.table
        table_id = table.info.id if table is not None and table.info is not None else 0
        if batch.in_doubt and table_id != batch.table_id:
            batch.fail(TableNotFound("the table was dropped meanwhile"))
            return
        if not needs_leader:
            batch.leave_session()  # the table was replaced by one that does not deduplicate
        elif route.writes and batch.session is None and not self._numbering.number(batch):
            return
        address = self._directory.leader if needs_leader else self._directory.home
        link = self._links.get(address)
        if link is None:
            link = self._links[address] = Link(address, self, now)
            self._host.connect(link)
        if link.dismissed:
            self.on_goodbye(link, [batch])
            return
        if link.transport is None:
            batch.retry_at = math.inf
            self._parked.append(batch)
            return
        batch.table_id, batch.sent_at = table_id, now
        session = batch.session
        once = session and (session.id, batch.sequence, session.floor)
        name, seen = "" if table is None else table.name, None
        if table is not None and not needs_leader:
            seen = joined(table.seen, route.session) if route.session else table.seen
        request = [0, self._token, route.verb, name, table_id, batch.operations, once]
        link.send(batch, [*request, seen or None, route.idempotency_key, route.read])

    def _retry(self, batch: Batch, reason: str) -> None:
        batch.reason = reason
        if self._closed or (batch.in_doubt and batch.session is None):
            batch.fail(Unavailable(reason))
            return
        # Each node gets one prompt try. After that the delay grows with the outage.
        now = self._host.now()
        batch.attempts += 1
        prompt = batch.attempts < len(self._directory.addresses)
        delay = 0 if prompt else min(max((now - batch.started_at) / 10, 0.005), 0.5)
        batch.retry_at = now + delay
        # A write that left just before its deadline would turn a clear refusal into a doubt.
        margin = min(_LAST_CALL_SECONDS, batch.route.timeout / 20)
        if batch.route.writes and not batch.in_doubt and batch.retry_at > batch.deadline - margin:
            batch.retry_at = batch.deadline
        self._parked.append(batch)
        self._wake_by(min(batch.retry_at, batch.deadline))

    def _send_unnumbered(self) -> None:
        for batch in self._numbering.release():
            self._send(batch)

    def _take_unconnected(self) -> list[Batch]:
        waiting = [batch for batch in self._parked if batch.retry_at == math.inf]
        self._parked = [batch for batch in self._parked if batch.retry_at != math.inf]
        return waiting

    # What links report

    def on_opened(self, link: Link) -> None:
        for batch in self._take_unconnected():
            self._send(batch)

    def on_closed(self, link: Link, reason: str) -> None:
        del self._links[link.address]
        self._directory.unreachable(link.address, self._host.now())
        lost, link.in_flight = list(link.in_flight.values()), {}
        for batch in lost:
            batch.lose_attempt()
        if link.transport is None:
            lost += self._take_unconnected()
        reason = f"{link.address}: {reason}"
        if link.mismatched:
            self._directory.mismatched(link.address, self._host.now())
        for batch in lost:
            if link.mismatched and self._directory.all_mismatched_since(batch.started_at):
                if batch.route is OPEN_SESSION:
                    self._numbering.fail_waiting(Unavailable(reason))
                batch.fail(Unavailable(reason))
            else:
                self._retry(batch, f"{batch.refusal}; {reason}" if batch.refusal else reason)

    def on_hint(self, hint: list[Any]) -> None:
        self._directory.learn(hint[0], hint[1], self._host.now())

    def on_goodbye(self, link: Link, unexecuted: list[Batch]) -> None:
        self._directory.unreachable(link.address, self._host.now())
        for batch in unexecuted:
            self._retry(batch, STOPPING)

    def on_reply(self, link: Link, batch: Batch, reply: list[Any]) -> None:
        _, _, refusal, results, failures, description, seen, now_ms = reply
        table = batch.route.table
        if table is not None:
            if description is not None:
                table.describe(TableInfo(**description))
            if refusal is not None and refusal[0] == Restored.code:
                table.forget(seen or {})
            elif seen:
                table.observe(seen)
            if now_ms:
                table.clock_offset = now_ms / 1000 - batch.sent_at
        if refusal is None:
            self._finish(batch, results, failures)
        else:
            self._on_refusal(link, batch, *refusal)
        if self._numbering.waiting:
            self._send_unnumbered()

    def _finish(self, batch: Batch, results: list[Any], failures: list[Any]) -> None:
        batch.leave_session()
        waiters = batch.waiters
        for position, code, message in failures:
            if not waiters[position].done():
                waiters[position].set_exception(KVStoreError.from_code(code, message))
        for waiter, result in zip(waiters, results, strict=False):
            if not waiter.done():
                waiter.set_result(result)
        if len(results) < len(waiters):  # a read whose reply was full
            del batch.operations[: len(results)], waiters[: len(results)]
            self._send(batch)

    def _on_refusal(self, link: Link, batch: Batch, code: str, message: str) -> None:
        if code in (wire.RETRY, wire.IN_DOUBT):
            if code == wire.IN_DOUBT:
                batch.lose_attempt()
            self._directory.refused(link.address, batch.needs_leader)
            batch.refusal = message
            self._retry(batch, message)
        elif code in (wire.WRONG_TABLE_ID, wire.SESSION_EXPIRED):
            if code == wire.SESSION_EXPIRED:
                self._numbering.forget(batch.session)
            if batch.in_doubt:
                batch.fail(Unavailable(message))
            else:
                batch.leave_session()
                self._send(batch)
        else:
            if code == TableNotFound.code and batch.route.table is not None:
                batch.route.table.describe(None)
            batch.fail(KVStoreError.from_code(code, message))

    # Time

    def _wake_by(self, when: float) -> None:
        if when < self._alarm_at:
            self._alarm_at = when
            self._host.set_alarm(when, self._on_alarm)

    def _on_alarm(self) -> None:
        # Timers may round down, and an alarm that finds nothing due would spin.
        now = max(self._host.now(), self._alarm_at)
        self._alarm_at = math.inf
        # Before expiry, or calls with short deadlines would never find a node out as silent.
        if now >= self._pulse_at:
            self._pulse_at = now + PING_AFTER_SECONDS / 2
            for link in list(self._links.values()):
                link.check_pulse(now)
        self._expire(now)
        due = [batch for batch in self._parked if batch.retry_at <= now]
        self._parked = [batch for batch in self._parked if batch.retry_at > now]
        for batch in due:
            self._send(batch)
        self._send_unnumbered()

        pending = [*self._parked, *self._numbering.waiting]
        pending += [batch for link in self._links.values() for batch in link.in_flight.values()]
        if pending:
            retries = [batch.retry_at for batch in self._parked]
            self._wake_by(min(self._pulse_at, *retries, *(batch.deadline for batch in pending)))

    def _expire(self, now: float) -> None:
        # Writes that wait for a session fail for whatever reason the session's request has.
        opening = [batch for batch in self._parked if batch.route is OPEN_SESSION]
        expired = [batch for batch in self._numbering.waiting if batch.deadline <= now]
        for batch in expired:
            del self._numbering.waiting[batch]
            batch.reason = opening[0].reason if opening else "the leader did not answer"
        expired += [batch for batch in self._parked if batch.deadline <= now]
        self._parked = [batch for batch in self._parked if batch.deadline > now]
        for link in self._links.values():
            for request_id, batch in list(link.in_flight.items()):
                if batch.deadline <= now:
                    del link.in_flight[request_id]
                    batch.lose_attempt()
                    expired.append(batch)
        for batch in expired:
            batch.time_out()
