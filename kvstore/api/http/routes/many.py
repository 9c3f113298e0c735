"""Several keys in one request: a page of a scan, and the atomic get_many and put_many."""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert, stored_to_json
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.keys import ReadQuery, Ttl, Written, written
from kvstore.api.http.routes.shared import (
    FULL_PAGE_BYTES,
    HowMany,
    convert_body,
)
from kvstore.api.http.routing import IDEMPOTENCY_KEY, Fields, Routes
from kvstore_client.limits import check_key_count
from kvstore_client.values import encode_value

routes = Routes()


class ScanQuery(ReadQuery):
    prefix: str = ""
    start: str | None = None
    end: str | None = None
    after: Annotated[str | None, Meta(description="The previous page's `next`.")] = None
    limit: HowMany = 100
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
    return await page_response(call, partial(call.table(table).scan, read=call.query.read))


async def page_response(call: Call, scan: Callable[..., Any]) -> Response:
    query: ScanQuery = call.query
    page, size_bytes = Page([], None), 0
    entries = scan(
        query.prefix,
        start=query.start,
        end=query.end,
        after=query.after,
        limit=query.limit + 1,  # the extra one tells whether there is a next page
        reverse=query.reverse,
    )
    async with call.caller.making_page(), aclosing(entries):
        async for entry in entries:
            if len(page.entries) == query.limit or size_bytes > FULL_PAGE_BYTES:
                page.next = page.entries[-1].key
                break
            value = await convert(stored_to_json, entry.value, len(entry.value))
            size_bytes += len(entry.key) + len(value)
            page.entries.append(Entry(entry.key, value, entry.revision, entry.ttl))
    return json_response(page)


@routes.add(
    "POST",
    "/v1/get_many/{table}",
    "Read keys at one moment",
    query=ReadQuery,
    body=Keys,
    result=Values,
)
async def get_many(call: Call, table: str) -> Response:
    stored = await call.table(table).get_many((await call.body(Keys)).keys, read=call.query.read)
    values = await convert(_all_to_json, stored, sum(map(len, stored.values())))
    return json_response(Values(values))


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
    handle, values = call.table(table), (await call.body(Values)).values
    revision = await handle.put_many(
        await convert_body(call, _all_to_stored, values),
        ttl=call.query.ttl,
        idempotency_key=call.header(IDEMPOTENCY_KEY),
    )
    return written(revision)


def _all_to_json(stored: dict[str, bytes]) -> dict[str, Any]:
    return {key: stored_to_json(value) for key, value in stored.items()}


def _all_to_stored(values: dict[str, Any]) -> dict[str, bytes]:
    check_key_count(len(values))
    return {key: encode_value(value) for key, value in values.items()}
