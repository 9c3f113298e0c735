"""Half messages. A producer polls for its check-backs, and answers one by deciding it."""

from typing import Any

from msgspec import structs

from kvstore.api import json_messages
from kvstore.api.http.call import Call
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.groups import Count, Messages, Receiving, received_response
from kvstore.api.http.routes.shared import (
    Done,
    Pace,
)
from kvstore.api.http.routes.topics import (
    MessagePage,
    NewMessage,
    PageQuery,
    Published,
    page_response,
    stored_topic,
)
from kvstore.api.http.routing import Routes
from kvstore_client.messaging import AsyncGroup, Half
from kvstore_client.messaging.halves import DEFAULT_CHECK_AFTER

routes = Routes()

_PRODUCER = "/v1/producers/{producer}"
_HALF = _PRODUCER + "/halves/{id}"


class NewHalf(NewMessage, kw_only=True):
    topic: str
    check_after: float = DEFAULT_CHECK_AFTER


@routes.add("PUT", _HALF, "Prepare a half message", body=NewHalf, result=Done)
async def prepare_half(call: Call, producer: str, half_id: str) -> Response:
    half = await (await call.body(NewHalf)).stored(call)
    topic = stored_topic(call, half.pop("topic"))
    await call.caller.client.producer(producer).prepare(topic, id=half_id, **half)
    return json_response(Done())


@routes.add("POST", _HALF + "/commit", "Publish a half message", result=Published)
async def commit_half(call: Call, producer: str, half_id: str) -> Response:
    return json_response(Published(await call.caller.client.producer(producer).commit(half_id)))


@routes.add("POST", _HALF + "/rollback", "Withdraw a half message", result=Done)
async def rollback_half(call: Call, producer: str, half_id: str) -> Response:
    await call.caller.client.producer(producer).rollback(half_id)
    return json_response(Done())


@routes.add(
    "GET",
    _PRODUCER + "/halves",
    "List the undecided",
    query=PageQuery,
    result=MessagePage[json_messages.Undecided],
)
async def list_undecided(call: Call, producer: str) -> Response:
    def show(message: Any) -> json_messages.Undecided:
        state, checks = message.groups[producer]
        return json_messages.undecided(Half.of(message, checks, state == "dead"))

    found = (await _check_backs(call, producer))._topic.unfinished(after=call.query.after)
    return await page_response(call, found, show)


@routes.add(
    "POST",
    _PRODUCER + "/checks",
    "Take check-backs, waiting for the first",
    body=Receiving,
    result=Messages[json_messages.Undecided],
)
async def take_check_backs(call: Call, producer: str) -> Response:
    def show(message: Any) -> json_messages.Undecided:
        return json_messages.undecided(Half.of(message, message.attempt - 1, False))

    return await received_response(call, await _check_backs(call, producer), show)


@routes.add("POST", _PRODUCER + "/resume", "Check on the parked again", result=Count)
async def resume_check_backs(call: Call, producer: str) -> Response:
    return json_response(Count(await call.caller.client.producer(producer).resume()))


@routes.add("PUT", _PRODUCER, "Set the pace of check-backs", body=Pace, result=Done)
async def configure_producer(call: Call, producer: str) -> Response:
    settings = structs.asdict(await call.body(Pace))
    await call.caller.client.producer(producer, **settings).check_backs()
    return json_response(Done())


@routes.add("DELETE", _PRODUCER, "Forget a producer group and its decisions", result=Done)
async def drop_producer(call: Call, producer: str) -> Response:
    await call.caller.client.producer(producer).drop()
    return json_response(Done())


async def _check_backs(call: Call, producer: str) -> AsyncGroup[bytes]:
    group = await call.caller.client.producer(producer).check_backs()
    group._topic._decode = bytes
    return group
