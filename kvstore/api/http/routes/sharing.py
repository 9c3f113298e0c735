"""Named tokens, the audit log and quotas."""

from typing import Annotated

from msgspec import Meta, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import (
    Dropped,
    HowMany,
    Token,
)
from kvstore.api.http.routing import Fields, Routes
from kvstore_client import AuditEntry, Quota, TokenInfo, limits

routes = Routes()

_TOKENS = "/v1/namespaces/{namespace}/tokens"
_QUOTA = "/v1/quotas/{namespace}"

Limit = Annotated[int, Meta(ge=1, le=limits.MAX_INTEGER)]


class NewToken(Fields):
    name: str
    read_only: bool = False


class AuditQuery(Fields):
    limit: HowMany = 100
    before: int | None = None


class Limits(Fields):
    max_bytes: Limit | None = None
    max_rate: Limit | None = None


class Tokens(Struct):
    tokens: list[TokenInfo]


class AuditLog(Struct):
    entries: list[AuditEntry]


class Quotas(Struct):
    quotas: list[Quota]


@routes.add("GET", "/v1/whoami", "What the token is", result=TokenInfo)
async def whoami(call: Call) -> Response:
    return json_response(await call.caller.client.whoami())


@routes.add("POST", _TOKENS, "Create a named token", body=NewToken, result=Token, status=201)
async def create_token(call: Call, namespace: str) -> Response:
    new = await call.body(NewToken)
    token = await call.caller.client.create_token(namespace, new.name, read_only=new.read_only)
    return json_response(Token(token), 201)


@routes.add("GET", _TOKENS, "List a namespace's tokens", result=Tokens)
async def list_tokens(call: Call, namespace: str) -> Response:
    return json_response(Tokens(await call.caller.client.list_tokens(namespace)))


@routes.add("DELETE", _TOKENS + "/{name}", "Revoke a named token", result=Dropped)
async def revoke_token(call: Call, namespace: str, name: str) -> Response:
    await call.caller.client.revoke_token(namespace, name)
    return json_response(Dropped(name))


@routes.add("GET", "/v1/audit", "The audit log, newest first", query=AuditQuery, result=AuditLog)
async def list_audit(call: Call) -> Response:
    entries = await call.caller.client.audit(limit=call.query.limit, before=call.query.before)
    return json_response(AuditLog(entries))


@routes.add("GET", "/v1/quotas", "Limits, and their use at this node", result=Quotas)
async def list_quotas(call: Call) -> Response:
    return json_response(Quotas(await call.caller.client.list_quotas()))


@routes.add("PUT", _QUOTA, "Replace a namespace's limits", body=Limits, result=Limits)
async def set_quota(call: Call, namespace: str) -> Response:
    new = await call.body(Limits)
    await call.caller.client.set_quota(namespace, max_bytes=new.max_bytes, max_rate=new.max_rate)
    return json_response(new)


@routes.add("DELETE", _QUOTA, "Lift a namespace's limits", result=Dropped)
async def lift_quota(call: Call, namespace: str) -> Response:
    await call.caller.client.set_quota(namespace, max_bytes=None, max_rate=None)
    return json_response(Dropped(namespace))
