"""Leases, locks and service registration. Over HTTP the caller renews its own lease."""

from typing import Any

from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import Wait
from kvstore.api.http.routing import Fields, Routes, parse_id
from kvstore_client import AsyncLease
from kvstore_client.coordination import DEFAULT_TTL, SERVICES_TABLE, Roster
from kvstore_client.steps import lease_id

routes = Routes()

_LEASE = "/v1/leases/{id}"
_LOCK, _SERVICE = "/v1/locks/{key}", "/v1/services/{key}"


class NewLease(Fields):
    ttl: float


class Listing(Fields):
    value: Any = None
    ttl: float = DEFAULT_TTL


class Bid(Listing):
    wait: Wait = 0


class Leased(Struct):
    lease: int
    ttl: float


class Acquired(Leased):
    token: int
    fence: str


class Holder(Struct):
    token: int | None
    value: Any


class Revoked(Struct):
    revoked: int


class Instances(Struct):
    values: list[Any]


@routes.add("POST", "/v1/leases", "Grant a lease", body=NewLease, result=Leased, status=201)
async def grant_lease(call: Call) -> Response:
    lease = await call.caller.client.lease((await call.body(NewLease)).ttl, keep_alive=False)
    return json_response(Leased(lease.id, lease.ttl), 201)


@routes.add("POST", _LEASE + "/renew", "Start a lease's TTL again", result=Leased)
async def renew_lease(call: Call, number: str) -> Response:
    lease = _existing(call, number)
    await lease.renew()
    return json_response(Leased(lease.id, lease.ttl))


@routes.add("DELETE", _LEASE, "Revoke a lease, releasing its keys and locks", result=Revoked)
async def revoke_lease(call: Call, number: str) -> Response:
    lease = _existing(call, number)
    await lease.revoke()
    return json_response(Revoked(lease.id))


@routes.add("POST", _LOCK, "Acquire a lock, or stand for election", body=Bid, result=Acquired)
async def acquire_lock(call: Call, name: str) -> Response:
    bid = await call.body(Bid)
    lock = await call.caller.client.lock(name, ttl=bid.ttl, wait=bid.wait, value=bid.value)
    assert lock.lease is not None
    lock.lease.stop_renewing()
    await lock.lease.renew()  # the caller starts with a whole TTL
    return json_response(Acquired(lock.lease.id, bid.ttl, lock.token, lock.fence))


@routes.add("GET", _LOCK, "Who holds a lock", result=Holder)
async def get_holder(call: Call, name: str) -> Response:
    holder = await call.caller.client.lock(name).holder()
    return json_response(Holder(holder.revision, holder.value) if holder else Holder(None, None))


@routes.add("POST", _SERVICE, "Register an instance", body=Listing, result=Leased, status=201)
async def register(call: Call, name: str) -> Response:
    client, listing = call.caller.client, await call.body(Listing)
    roster = Roster(client, SERVICES_TABLE, name)
    lease = await client.lease(listing.ttl, keep_alive=False)
    await roster.add(lease, listing.value)
    return json_response(Leased(lease.id, lease.ttl), 201)


@routes.add("GET", _SERVICE, "Discover a service's instances", result=Instances)
async def discover(call: Call, name: str) -> Response:
    return json_response(Instances(await call.caller.client.discover(name)))


def _existing(call: Call, number: str) -> AsyncLease:
    lease = call.caller.client.lease(DEFAULT_TTL, keep_alive=False)
    lease.id = lease_id(parse_id(number, "lease"))
    return lease
