"""What the routes of several features have in common. It declares none itself."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from kvstore.api.http.call import Call
from kvstore.api.http.conversion import convert
from kvstore.api.http.routing import Fields
from kvstore_client.limits import MAX_BATCH_OPERATIONS, MAX_REQUEST_BYTES, MIB

T = TypeVar("T")

FULL_PAGE_BYTES = 4 * MIB

HowMany = Annotated[int, Meta(ge=1, le=MAX_BATCH_OPERATIONS)]
Wait = Annotated[float, Meta(ge=0, le=60)]


class NamespaceQuery(Fields):
    namespace: str | None = None


class Pace(Fields):
    """A group's settings. None keeps one as it is."""

    visibility: float | None = None
    retry: list[float] | None = None
    max_attempts: int | None = None


class Done(Struct):
    pass


class Dropped(Struct):
    dropped: str


class Token(Struct):
    token: str


async def convert_body(call: Call, function: Callable[[Any], T], part: Any) -> T:
    """`convert` for a part of the decoded body. One of unknown length is taken to be large."""
    return await convert(function, part, call.request.declared_bytes or MAX_REQUEST_BYTES)
