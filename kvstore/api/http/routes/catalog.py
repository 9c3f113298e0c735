"""Namespaces with their main tokens, and tables with their grants."""

from typing import Any

from msgspec import Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import (
    Dropped,
    NamespaceQuery,
    Token,
)
from kvstore.api.http.routing import Fields, Routes
from kvstore_client import TableInfo
from kvstore_client.errors import Invalid

routes = Routes()

_NAMESPACES, _NAMESPACE = "/v1/namespaces", "/v1/namespaces/{namespace}"
_TABLES, _TABLE = "/v1/tables", "/v1/tables/{table}"
_GRANTS = _TABLE + "/grants"


class NewNamespace(Fields):
    name: str


class DropQuery(Fields):
    force: bool = False


class TableDefinition(Fields):
    mode: str = "strong"
    settings: dict[str, Any] = {}


class NewTable(TableDefinition, kw_only=True):
    name: str


class Namespaces(Struct):
    namespaces: list[str]


class Tables(Struct):
    tables: list[TableInfo]


@routes.add("POST", _NAMESPACES, "Create a namespace", body=NewNamespace, result=Token, status=201)
async def create_namespace(call: Call) -> Response:
    name = (await call.body(NewNamespace)).name
    return json_response(Token(await call.caller.client.create_namespace(name)), 201)


@routes.add("GET", _NAMESPACES, "List the namespaces that the token reaches", result=Namespaces)
async def list_namespaces(call: Call) -> Response:
    return json_response(Namespaces(await call.caller.client.list_namespaces()))


@routes.add("DELETE", _NAMESPACE, "Drop a namespace", query=DropQuery, result=Dropped)
async def drop_namespace(call: Call, namespace: str) -> Response:
    await call.caller.client.drop_namespace(namespace, force=call.query.force)
    return json_response(Dropped(namespace))


@routes.add("POST", f"{_NAMESPACE}/rotate", "Replace a namespace's token", result=Token)
async def rotate_token(call: Call, namespace: str) -> Response:
    return json_response(Token(await call.caller.client.rotate_token(namespace)))


@routes.add("POST", _TABLES, "Create a table", body=NewTable, result=TableInfo, status=201)
async def create_table(call: Call) -> Response:
    table = await call.body(NewTable)
    client = call.caller.client
    return json_response(await client.create_table(table.name, **_options(table)), 201)


@routes.add(
    "GET", _TABLES, "List the tables that the token reaches", query=NamespaceQuery, result=Tables
)
async def list_tables(call: Call) -> Response:
    return json_response(Tables(await call.caller.client.list_tables(call.query.namespace)))


@routes.add(
    "PUT",
    _TABLE,
    "Create a table unless it exists with these settings",
    body=TableDefinition,
    result=TableInfo,
)
async def ensure_table(call: Call, table: str) -> Response:
    options = _options(await call.body(TableDefinition))
    return json_response(await call.caller.client.ensure_table(table, **options))


@routes.add("DELETE", _TABLE, "Drop a table and its data", result=Dropped)
async def drop_table(call: Call, table: str) -> Response:
    await call.caller.client.drop_table(table)
    return json_response(Dropped(table))


@routes.add("GET", _GRANTS, "List who else may read a table", result=Namespaces)
async def list_grants(call: Call, table: str) -> Response:
    return json_response(Namespaces(await call.caller.client.list_grants(table)))


@routes.add("PUT", _GRANTS + "/{namespace}", "Let a namespace read a table", result=Namespaces)
async def grant(call: Call, table: str, namespace: str) -> Response:
    await call.caller.client.grant(table, namespace)
    return await list_grants(call, table)


@routes.add("DELETE", _GRANTS + "/{namespace}", "Take a grant back", result=Namespaces)
async def revoke(call: Call, table: str, namespace: str) -> Response:
    await call.caller.client.revoke(table, namespace)
    return await list_grants(call, table)


def _options(table: TableDefinition) -> dict[str, Any]:
    for name in ("name", "mode", "timeout"):  # the client's own arguments
        if name in table.settings:
            raise Invalid(f"{name!r} is not a table's setting")
    return {"mode": table.mode, **table.settings}
