"""A watch as server-sent events: one message for each transaction, with its position as the id."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from msgspec import Meta, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert, stored_to_json
from kvstore.api.http.responses import Response, problem_response
from kvstore.api.http.routing import Fields, Routes
from kvstore.api.json_values import to_json
from kvstore_client import AsyncWatch, Event
from kvstore_client.errors import KVStoreError
from kvstore_client.limits import WATCH_POLL_SECONDS
from kvstore_client.watch import group_events, parse_position

routes = Routes()

_EVENT_STREAM = "text/event-stream"


class WatchQuery(Fields):
    prefix: str = ""
    key: str | None = None
    after: Annotated[str | None, Meta(description="A message's id. Last-Event-ID outranks it.")] = (
        None
    )


class Change(Struct):
    kind: str
    key: str
    value: Any
    revision: int


@routes.add(
    "GET",
    "/v1/watch/{table}",
    "Follow a key or a prefix",
    query=WatchQuery,
    result=Any,
    media_types=(_EVENT_STREAM,),
)
async def watch(call: Call, table: str) -> Response:
    query = call.query
    after = parse_position(call.header("Last-Event-ID") or query.after)
    changes = await call.caller.table(table).watch(query.prefix, key=query.key, after=after)
    start = changes.position
    events = await changes.poll()  # so that a refusal is still an HTTP status
    headers = {"Content-Type": _EVENT_STREAM, "Cache-Control": "no-store"}
    return Response(headers=headers, stream=_stream(call, start, changes, events), closes=True)


async def _stream(
    call: Call, start: int | str, changes: AsyncWatch[bytes], events: list[Event[bytes]]
) -> AsyncIterator[bytes]:
    yield f"id: {start}\n\n".encode()
    try:
        while not call.node.draining:  # the watcher goes on elsewhere, from the last id
            size_bytes = sum(len(event.value or b"") + 100 for event in events)
            messages = await convert(_messages, (events, changes.position), size_bytes)
            events.clear()  # so that a stalled watcher holds only what is counted
            yield messages
            events = await changes.poll(WATCH_POLL_SECONDS)
    except KVStoreError as error:
        yield b"event: error\ndata: " + problem_response(error).body + b"\n\n"


def _messages(polled: tuple[list[Event[bytes]], int | str]) -> bytes:
    """Ends with the position alone, which doubles as a heartbeat."""
    events, position = polled
    messages = []
    for group in group_events(events):
        data = to_json([_change(event) for event in group])
        own_id = f"id: {group[0].revision}\n" if isinstance(position, int) else ""
        messages.append(own_id.encode() + b"data: " + data + b"\n\n")
    return b"".join(messages) + f"id: {position}\n\n".encode()


def _change(event: Event[bytes]) -> Change:
    value = None if event.value is None else stored_to_json(event.value)
    return Change(event.kind, event.key, value, event.revision)
