"""Several keys in one request: a page of a scan, and the atomic get_many and put_many."""

from contextlib import aclosing
from typing import Annotated, Any

from aiohttp.web import Response
from msgspec import Meta, Raw, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import json_response
from kvstore.api.http.routes.keys import Ttl, Written, written
from kvstore.api.http.routing import IDEMPOTENCY_KEY, Fields, Routes
from kvstore.api.json_values import to_json
from kvstore_client.limits import MAX_BATCH_OPERATIONS, MIB

routes = Routes()

_FULL_PAGE_BYTES = 4 * MIB


class ScanQuery(Fields):
    prefix: str = ""
    start: str | None = None
    end: str | None = None
    after: Annotated[str | None, Meta(description="The previous page's `next`.")] = None
    limit: Annotated[int, Meta(ge=1, le=MAX_BATCH_OPERATIONS)] = 100
    reverse: bool = False


class PutManyQuery(Fields):
    ttl: Ttl = None


class Entry(Struct):
    key: str
    value: Any
    revision: int
    ttl: float | None


class Page(Struct):
    entries: list[Entry]
    next: str | None


class Keys(Fields):
    keys: list[str]


class Values(Fields):
    values: dict[str, Any]


@routes.add("GET", "/v1/kv/{table}", "Read a page in key order", query=ScanQuery, result=Page)
async def scan(call: Call, table: str) -> Response:
    query, page, size_bytes = call.query, Page([], None), 0
    entries: Any = call.caller.table(table).scan(
        query.prefix,
        start=query.start,
        end=query.end,
        after=query.after,
        limit=query.limit + 1,  # the extra one tells whether there is a next page
        reverse=query.reverse,
    )
    async with aclosing(entries):
        async for entry in entries:
            if len(page.entries) == query.limit or size_bytes > _FULL_PAGE_BYTES:
                page.next = page.entries[-1].key
                break
            value = to_json(entry.value)
            size_bytes += len(entry.key) + len(value)
            page.entries.append(Entry(entry.key, Raw(value), entry.revision, entry.ttl))
    return json_response(page)


@routes.add("POST", "/v1/get_many/{table}", "Read keys at one moment", body=Keys, result=Values)
async def get_many(call: Call, table: str) -> Response:
    values = await call.caller.table(table).get_many((await call.body(Keys)).keys)
    return json_response(Values({key: Raw(to_json(value)) for key, value in values.items()}))


@routes.add(
    "POST",
    "/v1/put_many/{table}",
    "Store all the values or none",
    query=PutManyQuery,
    body=Values,
    result=Written,
    guards=(IDEMPOTENCY_KEY,),
)
async def put_many(call: Call, table: str) -> Response:
    revision = await call.caller.table(table).put_many(
        (await call.body(Values)).values,
        ttl=call.query.ttl,
        idempotency_key=call.header(IDEMPOTENCY_KEY),
    )
    return written(revision)
