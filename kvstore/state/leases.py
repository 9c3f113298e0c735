"""Leases: a deadline that its holder keeps moving, and that keys can share.

Granting, renewing and ending are all logged, so a deposed leader can do none of them and an
election neither resets a lease nor shortens it.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

from kvstore.protocol import Natural, Record, encode
from kvstore.state import keys
from kvstore.state.catalog import Caller
from kvstore.state.core import Call, State
from kvstore_client import limits
from kvstore_client.errors import LeaseNotFound
from kvstore_client.wire import ROW_HEADER_BYTES


class GrantLease(Record):
    ttl_ms: Annotated[int, Meta(ge=1, le=limits.MAX_SECONDS * 1000)]


class NamedLease(Record):
    id: Natural


class _Lease(Record):
    owner: int
    ttl_ms: int


_decode = msgspec.msgpack.Decoder(_Lease).decode


def grant_lease(call: Call, operation: GrantLease) -> int:
    lease_id = call.state.new_revision()
    _save(call.state, lease_id, _Lease(call.caller.id, operation.ttl_ms))
    return lease_id


def renew_lease(call: Call, operation: NamedLease) -> int:
    lease = require_lease(call.state, call.caller, operation.id)
    _save(call.state, operation.id, lease)
    return lease.ttl_ms


def revoke_lease(call: Call, operation: NamedLease) -> None:
    require_lease(call.state, call.caller, operation.id)
    call.state.end_lease(operation.id)


def require_lease(state: State, caller: Caller, lease_id: int) -> _Lease:
    """Another namespace's lease looks just like one that has ended."""
    row = state.store.get(keys.LEASE + keys.number(lease_id))
    lease = None if row is None else _decode(row[ROW_HEADER_BYTES:])
    if lease is None or caller.id not in (lease.owner, 0):
        raise LeaseNotFound(f"lease {lease_id} has expired or been revoked")
    return lease


def _save(state: State, lease_id: int, lease: _Lease) -> None:
    state.write(keys.LEASE + keys.number(lease_id), encode(lease), 0, state.deadline(lease.ttl_ms))
