"""An eventual table's sets, and the concurrent versions that a table may keep."""

from typing import Any

from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert, stored_to_json
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.keys import ReadQuery, Ttl, Written, written
from kvstore.api.http.routes.shared import (
    Done,
    convert_body,
)
from kvstore.api.http.routing import Fields, Routes
from kvstore_client.values import encode_value

routes = Routes()


class Members(Fields):
    members: list[Any]


class Version(Struct):
    id: str
    value: Any


class Versions(Struct):
    versions: list[Version]


class ResolveQuery(Fields):
    ttl: Ttl = None


class Resolution(Fields):
    value: Any
    replaces: list[str]


@routes.add("POST", "/v1/add/{table}/{key}", "Add to a set", body=Members, result=Done)
async def add(call: Call, table: str, key: str) -> Response:
    await call.table(table).add(key, *(await call.body(Members)).members)
    return json_response(Done())


@routes.add("POST", "/v1/discard/{table}/{key}", "Take from a set", body=Members, result=Done)
async def discard(call: Call, table: str, key: str) -> Response:
    await call.table(table).discard(key, *(await call.body(Members)).members)
    return json_response(Done())


@routes.add(
    "GET", "/v1/versions/{table}/{key}", "Read concurrent values", query=ReadQuery, result=Versions
)
async def versions(call: Call, table: str, key: str) -> Response:
    found = [
        Version(version.id, await convert(stored_to_json, version.value, len(version.value)))
        for version in await call.table(table).versions(key, read=call.query.read)
    ]
    return json_response(Versions(found))


@routes.add(
    "POST",
    "/v1/resolve/{table}/{key}",
    "Store a value in place of some versions",
    query=ResolveQuery,
    body=Resolution,
    result=Written,
)
async def resolve(call: Call, table: str, key: str) -> Response:
    handle, body = call.table(table), await call.body(Resolution)
    value = await convert_body(call, encode_value, body.value)
    return written(await handle.resolve(key, value, body.replaces, ttl=call.query.ttl))
