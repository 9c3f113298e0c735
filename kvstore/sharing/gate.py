"""What the router asks before it serves a request: may this token, this often, store more?"""

from collections.abc import Callable
from typing import Any

from kvstore.protocol import Request, Scan
from kvstore.replication.plugin import Batch, Context
from kvstore.sharing.disks import Disks
from kvstore.sharing.meter import Meter
from kvstore.sharing.rates import Share
from kvstore.sharing.usage import Usage
from kvstore.sharing.verbs import READ_ONLY
from kvstore.state import room
from kvstore.state.catalog import ADMIN, Caller
from kvstore.state.core import Call, State
from kvstore.state.members import Membership
from kvstore.state.room import NoRoom
from kvstore_client.errors import Denied

_COMMIT = "tx_commit"
_RECLAIM_TICKS = 40
_RATED_PAGE_ROWS = 200


class Gate:
    def __init__(
        self, context: Context, state: State, meter: Meter, members: Callable[[], Membership]
    ) -> None:
        self._context = context
        self._state, self._meter = state, meter
        self._usage = Usage(state, meter)
        self.disks = Disks(context, meter, members)
        self._shares: dict[int, Share] = {}
        """By the caller's id."""
        self._no_room: NoRoom | None = None
        self._ticks = self._version = 0
        self._follow_catalog()

    def _follow_catalog(self) -> None:
        catalog, former = self._state.catalog, self._shares
        if self._version == catalog.version:
            return
        self._version = catalog.version
        self._shares = {ADMIN.id: former.get(ADMIN.id) or Share(self._context)}
        for namespace in catalog.namespaces.values():
            share = self._shares[namespace.id] = former.get(namespace.id) or Share(self._context)
            share.limit(catalog.quota(namespace).max_rate or 0)
        self._usage.reconfigure()
        self._judge()

    def tick(self) -> None:
        self._ticks += 1
        self._follow_catalog()
        self.disks.tick()
        self._usage.tick()
        self._judge()
        if self.disks.nearly_full and self._ticks % _RECLAIM_TICKS == 0:
            for engine in self._meter.engines:
                engine.reclaim()

    def share_of(self, caller: Caller) -> Share:
        self._follow_catalog()
        return self._shares[caller.id]

    def admit(self, batch: Batch) -> None:
        """For a batch that this node is about to execute."""
        share = self._shares[batch.caller.id]
        share.count(batch.request, batch.operations)
        if share.rate:
            _shorten_scan(batch.operations[0])
        if self._no_room and batch.writes and batch.request.verb not in room.NEEDS_NONE:
            self._require_room(batch, self._no_room)

    def _require_room(self, batch: Batch, no_room: NoRoom) -> None:
        """Refuses a batch in which nothing has room. The log sorts out one that is mixed."""
        call = Call(self._state, batch.caller, batch.table, b"")
        if batch.table is None:
            batch.no_room = no_room
        if batch.request.verb != _COMMIT:  # whose writes are not known until it is sealed
            alike = batch.operations if batch.table is None else batch.operations[:1]
            errors = [no_room.refusal(call, operation) for operation in alike]
            if errors[0] is not None and all(errors):
                raise errors[0]

    def quotas(self, caller: Caller) -> list[dict[str, Any]]:
        catalog, usage, described = self._state.catalog, self._usage, []
        for name in sorted(filter(caller.reaches, catalog.namespaces)):
            namespace = catalog.namespaces[name]
            quota = catalog.quota(namespace)
            share = self.share_of(catalog.callers_by_id[namespace.token_id])
            described.append(
                {
                    "namespace": name,
                    "max_bytes": quota.max_bytes,
                    "max_rate": quota.max_rate,
                    "stored_bytes": usage.stored_bytes(name),
                    "counting": usage.is_counting(name),
                    "full": name in usage.full,
                    "requests": share.requests,
                    "throttled": share.throttled,
                }
            )
        return described

    def status(self) -> dict[str, Any]:
        namespaces = {each.pop("namespace"): each for each in self.quotas(ADMIN)}
        return {"disk": self.disks.status(), "namespaces": namespaces}

    def _judge(self) -> None:
        disks, namespaces = self.disks.crowded, self._usage.full
        self._no_room = NoRoom(disks, namespaces) if disks or namespaces else None
        self._meter.short_of_space = self.disks.nearly_full


def _shorten_scan(operation: object) -> None:
    """A rate spreads requests out, but everybody else waits for the whole of each."""
    if isinstance(page := getattr(operation, "page", operation), Scan):
        page.limit = min(page.limit, _RATED_PAGE_ROWS)


def as_seen_by(caller: Caller, status: dict[str, Any]) -> dict[str, Any]:
    """A node's status, without the namespaces that the caller does not reach."""
    reached = {name: each for name, each in status["namespaces"].items() if caller.reaches(name)}
    return status | {"namespaces": reached}


def require_reading(request: Request) -> None:
    if request.verb not in READ_ONLY:
        raise Denied("this token is read-only")
