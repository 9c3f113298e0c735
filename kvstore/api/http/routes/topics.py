"""Topics: who may use them, what feeds them, publishing, and what is unfinished."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any, Generic, TypeVar

from msgspec import Meta, Struct, structs

from kvstore.api import json_messages
from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert
from kvstore.api.http.responses import Response, json_response
from kvstore.api.http.routes.shared import (
    FULL_PAGE_BYTES,
    Done,
    HowMany,
    NamespaceQuery,
    convert_body,
)
from kvstore.api.http.routing import IDEMPOTENCY_KEY, Fields, Routes, parse_id
from kvstore_client.messaging import AsyncTopic, TopicInfo
from kvstore_client.values import encode_value

T = TypeVar("T")

routes = Routes()

TOPIC = "/v1/topics/{topic}"
_MESSAGES, _GRANT = TOPIC + "/messages", TOPIC + "/grants/{namespace}"
_CAPTURE, _ENDPOINTS = "/v1/tables/{table}/capture", "/v1/namespaces/{namespace}/endpoints"


class NewMessage(Fields):
    value: Any
    key: Annotated[str | None, Meta(description="Messages with one key are kept in order.")] = None
    delay: float | None = None
    headers: dict[str, str] | None = None

    async def stored(self, call: Call) -> dict[str, Any]:
        """The arguments of `publish`, for a topic that takes values as they are stored."""
        return structs.asdict(self) | {"value": await convert_body(call, encode_value, self.value)}


class Room(Fields):
    max_messages: int | None = None
    max_bytes: int | None = None


class Rights(Fields):
    subscribe: bool = True
    publish: bool = False


class Capture(Fields):
    topic: str


class Endpoints(Fields):
    bases: list[str]


class PageQuery(Fields):
    after: Annotated[int, Meta(description="The previous page's `next`.")] = 0
    limit: HowMany = 100


class UnfinishedQuery(PageQuery):
    older_than: float = 0


class Topics(Struct):
    topics: list[TopicInfo]


class Published(Struct):
    id: int


class Progress(Struct):
    finished: bool
    groups: dict[str, json_messages.GroupStanding]


class MessagePage(Struct, Generic[T]):
    messages: list[T]
    next: int | None


@routes.add(
    "POST",
    _MESSAGES,
    "Publish a message",
    body=NewMessage,
    result=Published,
    status=201,
    guards=(IDEMPOTENCY_KEY,),
)
async def publish(call: Call, topic: str) -> Response:
    message, key = await (await call.body(NewMessage)).stored(call), call.header(IDEMPOTENCY_KEY)
    message_id = await stored_topic(call, topic).publish(**message, idempotency_key=key)
    return json_response(Published(message_id), 201)


@routes.add(
    "GET",
    _MESSAGES,
    "List the messages that some group has not finished",
    query=UnfinishedQuery,
    result=MessagePage[json_messages.Pending],
)
async def list_unfinished(call: Call, topic: str) -> Response:
    query = call.query
    found = stored_topic(call, topic).unfinished(older_than=query.older_than, after=query.after)
    return await page_response(call, found, json_messages.pending)


@routes.add("GET", _MESSAGES + "/{id}", "Which groups have finished a message", result=Progress)
async def get_progress(call: Call, topic: str, number: str) -> Response:
    progress = await call.caller.client.topic(topic).progress(parse_id(number, "message"))
    return json_response(Progress(progress.finished, json_messages.standings(progress.groups)))


@routes.add("GET", "/v1/topics", "List topics", query=NamespaceQuery, result=Topics)
async def list_topics(call: Call) -> Response:
    return json_response(Topics(await call.caller.client.list_topics(call.query.namespace)))


@routes.add("GET", TOPIC, "A topic's counts, grants and groups", result=TopicInfo)
async def get_topic(call: Call, topic: str) -> Response:
    return json_response(await call.caller.client.topic(topic).info())


@routes.add("PUT", TOPIC, "Create a topic, or set its limits", body=Room, result=TopicInfo)
async def ensure_topic(call: Call, topic: str) -> Response:
    await call.caller.client.ensure_topic(topic, **structs.asdict(await call.body(Room)))
    return await get_topic(call, topic)


@routes.add("DELETE", TOPIC, "Drop a topic with its groups and messages", result=Done)
async def drop_topic(call: Call, topic: str) -> Response:
    await call.caller.client.drop_topic(topic)
    return json_response(Done())


@routes.add("PUT", _GRANT, "Set what a namespace may do with a topic", body=Rights, result=Done)
async def grant_topic(call: Call, topic: str, namespace: str) -> Response:
    rights = structs.asdict(await call.body(Rights))
    await call.caller.client.topic(topic).grant(namespace, **rights)
    return json_response(Done())


@routes.add("DELETE", _GRANT, "Take a namespace's rights to a topic back", result=Done)
async def revoke_topic(call: Call, topic: str, namespace: str) -> Response:
    await call.caller.client.topic(topic).revoke(namespace)
    return json_response(Done())


@routes.add("PUT", _CAPTURE, "Publish a table's changes to a topic", body=Capture, result=Done)
async def start_capture(call: Call, table: str) -> Response:
    await call.caller.client.capture(table, (await call.body(Capture)).topic)
    return json_response(Done())


@routes.add("DELETE", _CAPTURE, "Stop publishing a table's changes", result=Done)
async def stop_capture(call: Call, table: str) -> Response:
    await call.caller.client.capture(table, None)
    return json_response(Done())


@routes.add("GET", _ENDPOINTS, "The base URLs that a namespace may push to", result=Endpoints)
async def list_endpoints(call: Call, namespace: str) -> Response:
    return json_response(Endpoints(await call.caller.client.list_allowed_push(namespace)))


@routes.add("PUT", _ENDPOINTS, "Set those base URLs (admin)", body=Endpoints, result=Endpoints)
async def allow_endpoints(call: Call, namespace: str) -> Response:
    await call.caller.client.allow_push(namespace, (await call.body(Endpoints)).bases)
    return await list_endpoints(call, namespace)


def stored_topic(call: Call, name: str) -> AsyncTopic[bytes]:
    """A handle that takes values as they are stored, leaving them to `convert`."""
    topic = call.caller.client.topic(name)
    topic.encode = bytes
    return topic


async def page_response(
    call: Call, found: AsyncIterator[Any], show: Callable[[Any], Any]
) -> Response:
    messages: list[Any] = []
    size_bytes, after = 0, None
    async with call.caller.making_page():
        async for message in found:
            if len(messages) == call.query.limit or size_bytes > FULL_PAGE_BYTES:
                after = messages[-1].id
                break
            messages.append(message)
            size_bytes += size_of(message)
    shown: list[Any] = await convert(list, map(show, messages), size_bytes)
    return json_response(MessagePage(shown, after))


def size_of(message: Any) -> int:
    return len(message._raw) + len(message.key or "") + sum(map(len, message.headers.values()))
