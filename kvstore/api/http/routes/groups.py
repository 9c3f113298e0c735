"""Consumer groups: subscribing, receiving, settling by receipt, and dead letters."""

import time
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct, structs

from kvstore.api import json_messages
from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import (
    Done,
    HowMany,
    Pace,
    Wait,
)
from kvstore.api.http.routes.topics import TOPIC, MessagePage, PageQuery, page_response, size_of
from kvstore.api.http.routing import Fields, Routes
from kvstore_client.errors import Invalid
from kvstore_client.messaging import AsyncGroup, AsyncMessage
from kvstore_client.messaging.calls import encode_visibility

T = TypeVar("T")

routes = Routes()

_GROUP, _DELIVERY = TOPIC + "/groups/{group}", "/v1/deliveries/{receipt}"
_DEAD = _GROUP + "/dead"


class Subscription(Pace):
    url: Annotated[str | None, Meta(description="Push each message to this endpoint.")] = None
    secret: str | None = None


class Receiving(Fields):
    most: HowMany = 1
    wait: Wait = 0
    visibility: float | None = None


class Rejection(Fields):
    error: str = ""


class Retry(Rejection):
    delay: float | None = None


class Extension(Fields):
    seconds: float | None = None


class Chosen(Fields):
    ids: list[int]


class ChosenOrAll(Fields):
    ids: list[int] | None = None


class Subscribed(Struct):
    secret: str | None


class Messages(Struct, Generic[T]):
    messages: list[T]


class Count(Struct):
    count: int


@routes.add(
    "POST",
    _GROUP + "/receive",
    "Take messages, waiting for the first",
    body=Receiving,
    result=Messages[json_messages.Received],
)
async def receive(call: Call, topic: str, group: str) -> Response:
    return await received_response(call, _group(call, topic, group), json_messages.received)


@routes.add("POST", _DELIVERY + "/ack", "Finish a message", result=Done)
async def ack(call: Call, receipt: str) -> Response:
    await call.caller.client.delivery(receipt).ack()
    return json_response(Done())


@routes.add("POST", _DELIVERY + "/retry", "Fail an attempt", body=Retry, result=Done)
async def retry_delivery(call: Call, receipt: str) -> Response:
    body = await call.body(Retry)
    await call.caller.client.delivery(receipt).retry(body.error, delay=body.delay)
    return json_response(Done())


@routes.add("POST", _DELIVERY + "/reject", "Make it a dead letter", body=Rejection, result=Done)
async def reject_delivery(call: Call, receipt: str) -> Response:
    await call.caller.client.delivery(receipt).reject((await call.body(Rejection)).error)
    return json_response(Done())


@routes.add("POST", _DELIVERY + "/release", "Give a message back untried", result=Done)
async def release_delivery(call: Call, receipt: str) -> Response:
    await call.caller.client.delivery(receipt).release()
    return json_response(Done())


@routes.add("POST", _DELIVERY + "/extend", "Move the timeout", body=Extension, result=Done)
async def extend_delivery(call: Call, receipt: str) -> Response:
    await call.caller.client.delivery(receipt).extend((await call.body(Extension)).seconds)
    return json_response(Done())


@routes.add("PUT", _GROUP, "Create a group, or change it", body=Subscription, result=Subscribed)
async def subscribe(call: Call, topic: str, group: str) -> Response:
    settings = structs.asdict(await call.body(Subscription))
    url, secret = settings.pop("url"), settings.pop("secret")
    handle = call.caller.client.topic(topic)
    if url is not None:
        return json_response(Subscribed(await handle.push(group, url, secret=secret, **settings)))
    if secret is not None:
        raise Invalid("a secret goes only with a url")
    await handle.subscribe(group, **settings)
    return json_response(Subscribed(None))


@routes.add("DELETE", _GROUP, "Drop a group, and all that it has not finished", result=Done)
async def drop_group(call: Call, topic: str, group: str) -> Response:
    await _group(call, topic, group).drop()
    return json_response(Done())


@routes.add(
    "GET", _DEAD, "List dead letters", query=PageQuery, result=MessagePage[json_messages.Dead]
)
async def list_dead_letters(call: Call, topic: str, group: str) -> Response:
    letters = _group(call, topic, group).dead_letters(after=call.query.after)
    return await page_response(call, letters, json_messages.dead)


@routes.add("POST", _DEAD + "/replay", "Try these again, or all", body=ChosenOrAll, result=Count)
async def replay_dead_letters(call: Call, topic: str, group: str) -> Response:
    ids = (await call.body(ChosenOrAll)).ids
    return json_response(Count(await _group(call, topic, group).replay(ids)))


@routes.add("POST", _DEAD + "/drop", "Count these as finished", body=Chosen, result=Count)
async def drop_dead_letters(call: Call, topic: str, group: str) -> Response:
    ids = (await call.body(Chosen)).ids
    return json_response(Count(await _group(call, topic, group).drop_dead_letters(ids)))


async def received_response(
    call: Call, group: AsyncGroup[Any], show: Callable[[AsyncMessage[Any]], Any]
) -> Response:
    """Nothing is taken for a caller that hung up while it waited: that would cost an attempt."""
    body = await call.body(Receiving)
    visibility_ms, deadline = encode_visibility(body.visibility), time.monotonic() + body.wait
    messages: list[AsyncMessage[Any]] = []
    while not messages:
        ready = await group._await_ready(body.most, max(deadline - time.monotonic(), 0))
        if call.connection.seat.gone or (not ready and time.monotonic() >= deadline):
            break
        if ready:
            messages = await group._take(body.most, visibility_ms)
    shown: list[Any] = await convert(list, map(show, messages), sum(map(size_of, messages)))
    return json_response(Messages(shown))


def _group(call: Call, topic: str, group: str) -> AsyncGroup[Any]:
    return call.caller.client.topic(topic).group(group)
