"""One key at a time. A revision travels as an ETag, and conditions as HTTP's preconditions."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert, stored_to_body
from kvstore.api.http.responses import (
    BYTES,
    JSON,
    KeyNotFound,
    Response,
    json_response,
    problem_response,
)
from kvstore.api.http.routing import (
    IDEMPOTENCY_KEY,
    IF_MATCH,
    IF_NONE_MATCH,
    SESSION,
    Fields,
    Routes,
)
from kvstore_client.errors import ConditionFailed, Invalid
from kvstore_client.limits import MAX_INTEGER
from kvstore_client.sessions import ReadLevel

routes = Routes()

_KEY = "/v1/kv/{table}/{key}"
_VARY = f"Authorization, {SESSION}"
_ENTITY_TAG = re.compile(r'(W/)?"[^"]*"')
_REVISION = re.compile(r'("?)([0-9]{1,19})\1')

Ttl = Annotated[float | None, Meta(description="Seconds until the key expires.")]


class ReadQuery(Fields):
    read: ReadLevel | None = None


class FenceQuery(Fields):
    fence: Annotated[str | None, Meta(description="Only while this lock is held.")] = None


class PutQuery(FenceQuery):
    lease: int | None = None
    ttl: Ttl = None
    keep_ttl: bool = False


class IncrQuery(FenceQuery):
    by: int = 1
    ttl: Ttl = None
    min: int | None = None
    max: int | None = None


class TouchQuery(Fields):
    ttl: Ttl


class Written(Struct):
    revision: int


class Deleted(Struct):
    revision: int | None


class Counted(Struct):
    value: int


@routes.add(
    "GET",
    _KEY,
    "Read a value",
    query=ReadQuery,
    result=Any,
    media_types=(JSON, BYTES),
    guards=(IF_MATCH, IF_NONE_MATCH),
)
async def get(call: Call, table: str, key: str) -> Response:
    handle = call.table(table)
    entry = await handle.entry(key, read=call.query.read)
    headers = _cache_headers((await handle.info()).cache_ttl, entry.ttl if entry else None)
    if entry is None:
        return problem_response(missing(key), headers)
    tag = None
    if entry.revision:  # a merged value has none
        headers["ETag"] = tag = f'"{entry.revision}"'
    if entry.ttl is not None:
        headers["Kvstore-TTL"] = f"{entry.ttl:.3f}"
    if (wanted := call.header(IF_MATCH)) is not None and not _lists(wanted, tag):
        raise ConditionFailed(f"the key is at revision {entry.revision}")
    if (held := call.header(IF_NONE_MATCH)) and _lists(held.replace("W/", ""), tag):
        return Response(status=304, headers=headers)
    return await value_response(entry.value, headers)


async def value_response(stored: bytes, headers: dict[str, str]) -> Response:
    media_type, body = await convert(stored_to_body, stored, len(stored))
    headers["Content-Type"] = media_type
    if media_type == BYTES:  # or a browser might take it for a page
        headers["X-Content-Type-Options"] = "nosniff"
    return Response(body=body, headers=headers)


@routes.add(
    "PUT",
    _KEY,
    "Store a value",
    query=PutQuery,
    body=Any,
    result=Written,
    media_types=(JSON, BYTES),
    guards=(IF_MATCH, IF_NONE_MATCH, IDEMPOTENCY_KEY),
)
async def put(call: Call, table: str, key: str) -> Response:
    handle, query, condition = call.table(table), call.query, condition_of(call)
    revision = await handle.put(
        key,
        await call.value(),
        ttl=query.ttl,
        keep_ttl=query.keep_ttl,
        lease=query.lease,
        fence=query.fence,
        idempotency_key=call.header(IDEMPOTENCY_KEY),
        **condition,
    )
    return written(revision)


@routes.add(
    "DELETE",
    _KEY,
    "Delete a key",
    query=FenceQuery,
    result=Deleted,
    guards=(IF_MATCH, IDEMPOTENCY_KEY),
)
async def delete(call: Call, table: str, key: str) -> Response:
    revision = await call.table(table).delete(
        key,
        fence=call.query.fence,
        idempotency_key=call.header(IDEMPOTENCY_KEY),
        **condition_of(call),
    )
    return json_response(Deleted(revision))


@routes.add(
    "POST",
    "/v1/incr/{table}/{key}",
    "Add to a counter",
    query=IncrQuery,
    result=Counted,
    guards=(IDEMPOTENCY_KEY,),
)
async def incr(call: Call, table: str, key: str) -> Response:
    query = call.query
    total = await call.table(table).incr(
        key,
        query.by,
        ttl=query.ttl,
        min=query.min,
        max=query.max,
        fence=query.fence,
        idempotency_key=call.header(IDEMPOTENCY_KEY),
    )
    return json_response(Counted(total))


@routes.add(
    "POST",
    "/v1/touch/{table}/{key}",
    "Restart a key's TTL, or remove it with ttl=null",
    query=TouchQuery,
    result=Written,
    guards=(IDEMPOTENCY_KEY,),
)
async def touch(call: Call, table: str, key: str) -> Response:
    revision = await call.table(table).touch(
        key, call.query.ttl, idempotency_key=call.header(IDEMPOTENCY_KEY)
    )
    if revision is None:
        raise missing(key)
    return written(revision)


def written(revision: int) -> Response:
    response = json_response(Written(revision))
    response.headers["ETag"] = f'"{revision}"'
    return response


def missing(key: str) -> KeyNotFound:
    return KeyNotFound(f"there is no key {key!r:.140}")


def _cache_headers(cache_ttl: float, key_ttl: float | None) -> dict[str, str]:
    if not cache_ttl:
        return {"Cache-Control": "no-store"}
    seconds = int(cache_ttl if key_ttl is None else min(cache_ttl, key_ttl))
    # The node reads its own replica and keeps no cache, so the whole lifetime is the caller's.
    return {"Cache-Control": f"private, max-age={seconds}", "Age": "0", "Vary": _VARY}


def _lists(header: str, tag: str | None) -> bool:
    return header == "*" or any(each.strip() == tag for each in header.split(","))


def condition_of(call: Call) -> dict[str, Any]:
    wanted, unwanted = call.header(IF_MATCH), call.header(IF_NONE_MATCH)
    if unwanted is not None:
        if unwanted != "*" or wanted is not None:
            raise Invalid("a write takes If-None-Match only as *, and not with If-Match")
        return {"if_absent": True}
    if wanted is None:
        return {}
    if wanted == "*":
        return {"if_exists": True}
    digits = _REVISION.fullmatch(wanted)
    if digits and 0 < (revision := int(digits[2])) <= MAX_INTEGER:
        return {"if_revision": revision}
    if _ENTITY_TAG.fullmatch(wanted):
        raise ConditionFailed(f"no key has the ETag {wanted:.80}")
    raise Invalid('If-Match takes * or one ETag, such as "7"')
