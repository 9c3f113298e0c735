"""Transactions. Each request names its part by a secret id, so any node can take any request."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from kvstore.api.http.call import Call
from kvstore.api.http.responses import BYTES, JSON, Response, json_response
from kvstore.api.http.routes import keys, many
from kvstore.api.http.routes.shared import (
    Done,
    convert_body,
)
from kvstore.api.http.routes.topics import NewMessage, stored_topic
from kvstore.api.http.routing import IDEMPOTENCY_KEY, IF_MATCH, IF_NONE_MATCH, Fields, Routes
from kvstore_client import AsyncTransaction, AsyncTransactionTable, steps
from kvstore_client.errors import Invalid, Unavailable
from kvstore_client.limits import MAX_KEYS_PER_CALL
from kvstore_client.transactions import DEFAULT_LIFETIME, Isolation

routes = Routes()

_ALL = "/v1/transactions"
_ONE = _ALL + "/{id}"
_KEY = _ONE + "/kv/{table}/{key}"


class Beginning(Fields):
    isolation: Isolation = "serializable"
    lifetime: float = DEFAULT_LIFETIME


class Joining(Fields):
    handle: str
    call: Annotated[str | None, Meta(description="A later join with this name is a retry.")] = None


class Committing(Fields):
    expect: Annotated[list[str], Meta(description="Namespaces that must have joined.")] = []


class _Step(Fields, tag_field="op"):
    table: str
    key: str


class _Conditional(_Step):
    if_revision: int | UnsetType = UNSET
    if_exists: bool = False


class Check(_Conditional, tag="check"):
    if_absent: bool = False


class Put(_Conditional, tag="put", kw_only=True):
    value: Any
    if_absent: bool = False
    ttl: keys.Ttl = None
    keep_ttl: bool = False
    lease: int | None = None


class Delete(_Conditional, tag="delete"):
    pass


class Incr(_Step, tag="incr"):
    by: int = 1
    ttl: keys.Ttl = None
    min: int | None = None
    max: int | None = None


class Publish(NewMessage, tag_field="op", tag="publish", kw_only=True):
    topic: str


class Ack(Fields, tag_field="op", tag="ack"):
    message: str = field(name="receipt")


Step = Check | Put | Delete | Incr | Publish | Ack


class Steps(Fields):
    steps: Annotated[list[Step], Meta(max_length=MAX_KEYS_PER_CALL)]
    fence: str | None = None


class Begun(Struct):
    id: str
    handle: str


class Committed(Struct):
    revision: int | None
    repeated: bool
    published: list[int] | UnsetType = UNSET


class Applied(Struct):
    revision: int
    results: list[int | None]


@routes.add(
    "POST",
    "/v1/atomic",
    "Check conditions and write, all or nothing",
    body=Steps,
    result=Applied,
    guards=(IDEMPOTENCY_KEY,),
)
async def atomic(call: Call) -> Response:
    body = await call.body(Steps)
    each = await convert_body(call, _encoded, body)
    applied = await call.caller.client.atomic(*each, idempotency_key=call.header(IDEMPOTENCY_KEY))
    return json_response(Applied(applied.revision, applied.results[: len(body.steps)]))


@routes.add("POST", _ALL, "Begin a transaction", body=Beginning, result=Begun, status=201)
async def begin(call: Call) -> Response:
    body = await call.body(Beginning)
    transaction = await call.caller.client.transaction(body.isolation, lifetime=body.lifetime)
    return json_response(Begun(handle=transaction.handle, id=transaction.detach()), 201)


@routes.add("POST", _ALL + "/join", "Join a transaction", body=Joining, result=Begun, status=201)
async def join(call: Call) -> Response:
    body = await call.body(Joining)
    part = await call.caller.client.join(body.handle, body.call)
    return json_response(Begun(part.detach(), body.handle), 201)


@routes.add("GET", _KEY, "Read in a transaction", result=Any, media_types=(JSON, BYTES))
async def transaction_get(call: Call, part: str, table: str, key: str) -> Response:
    async with _table(call, part, table) as handle:
        stored = await handle.get(key)
    if stored is None:
        raise keys.missing(key)
    return await keys.value_response(stored, {"Cache-Control": "no-store"})


@routes.add(
    "PUT",
    _KEY,
    "Write in a transaction; conditions are checked at commit",
    query=keys.PutQuery,
    body=Any,
    result=Done,
    media_types=(JSON, BYTES),
    guards=(IF_MATCH, IF_NONE_MATCH),
)
async def transaction_put(call: Call, part: str, table: str, key: str) -> Response:
    query, value = call.query, await call.value()
    async with _table(call, part, table, query.fence) as handle:
        options = {"ttl": query.ttl, "keep_ttl": query.keep_ttl, "lease": query.lease}
        await handle.put(key, value, **options, **keys.condition_of(call))
    return json_response(Done())


@routes.add(
    "DELETE",
    _KEY,
    "Delete in a transaction",
    query=keys.FenceQuery,
    result=Done,
    guards=(IF_MATCH,),
)
async def transaction_delete(call: Call, part: str, table: str, key: str) -> Response:
    async with _table(call, part, table, call.query.fence) as handle:
        await handle.delete(key, **keys.condition_of(call))
    return json_response(Done())


@routes.add(
    "POST",
    _ONE + "/incr/{table}/{key}",
    "Add to a counter in a transaction; bounds are checked at commit",
    query=keys.IncrQuery,
    result=Done,
)
async def transaction_incr(call: Call, part: str, table: str, key: str) -> Response:
    query = call.query
    async with _table(call, part, table, query.fence) as handle:
        await handle.incr(key, query.by, ttl=query.ttl, min=query.min, max=query.max)
    return json_response(Done())


@routes.add(
    "POST", _ONE + "/publish/{topic}", "Publish if it commits", body=NewMessage, result=Done
)
async def transaction_publish(call: Call, part: str, topic: str) -> Response:
    message = await (await call.body(NewMessage)).stored(call)
    async with _adding_to(call, part) as transaction:
        await transaction.publish(stored_topic(call, topic), **message)
    return json_response(Done())


@routes.add("POST", _ONE + "/ack/{receipt}", "Acknowledge if it commits", result=Done)
async def transaction_ack(call: Call, part: str, receipt: str) -> Response:
    async with _adding_to(call, part) as transaction:
        await transaction.ack(receipt)
    return json_response(Done())


@routes.add(
    "GET",
    _ONE + "/kv/{table}",
    "Read a page in a transaction",
    query=many.ScanQuery,
    result=many.Page,
)
async def transaction_scan(call: Call, part: str, table: str) -> Response:
    if call.query.read is not None:
        raise Invalid("a transaction reads at its isolation level, and takes no read level")
    async with _table(call, part, table) as handle:
        return await many.page_response(call, handle.scan)


@routes.add(
    "POST",
    _ONE + "/commit",
    "Commit; safe to repeat",
    body=Committing,
    result=Committed,
    guards=(IDEMPOTENCY_KEY,),
)
async def commit(call: Call, part: str) -> Response:
    # Remembered by its id, so that a repeat after a lost answer never says "not committed".
    key = call.header(IDEMPOTENCY_KEY) or f"commit {part:.64}"
    expect = (await call.body(Committing)).expect
    transaction = call.caller.client.transaction(expect=expect, idempotency_key=key).resume(part)
    revision = await transaction.commit()
    return json_response(Committed(revision, transaction.repeated, transaction.published or UNSET))


@routes.add("POST", _ONE + "/leave", "Finish a participant's work", result=Done)
async def leave(call: Call, part: str) -> Response:
    await call.caller.client.join(part[:32]).resume(part).leave()
    return json_response(Done())


@routes.add("POST", _ONE + "/rollback", "Roll back, or fail as a participant", result=Done)
async def rollback(call: Call, part: str) -> Response:
    await _resumed(call, part).rollback(confirm=True)
    return json_response(Done())


def _resumed(call: Call, part: str) -> AsyncTransaction:
    return call.caller.client.transaction().resume(part)


@asynccontextmanager
async def _table(
    call: Call, part: str, table: str, fence: str | None = None
) -> AsyncIterator[AsyncTransactionTable[bytes]]:
    async with _adding_to(call, part) as transaction:
        if fence is not None:
            await transaction.check_fence(fence)
        yield AsyncTransactionTable(transaction, call.caller.table(table))


@asynccontextmanager
async def _adding_to(call: Call, part: str) -> AsyncIterator[AsyncTransaction]:
    transaction = _resumed(call, part)
    try:
        yield transaction
    except Unavailable as error:
        await transaction.rollback()
        raise Unavailable(f"{error}; do not commit this transaction") from None


def _encoded(body: Steps) -> list[steps.Step]:
    fence = [] if body.fence is None else [steps.Check.fence(body.fence)]
    return [*map(_for_client, body.steps), *fence]


def _for_client(step: Step) -> steps.Step:
    fields = {name: value for name, value in structs.asdict(step).items() if value is not UNSET}
    converted: steps.Step = getattr(steps, type(step).__name__)(**fields)
    return converted
