"""Route declarations, which drive matching, the checks of a request and the OpenAPI document.

Paths are matched as they were sent and decoded once afterwards, so a key is never normalised.
"""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from kvstore.api.http.responses import JSON, Response, RouteNotFound
from kvstore_client.errors import Invalid

Handler = Callable[..., Awaitable[Response]]
"""Takes the `Call`, then the path's parameters in order."""
H = TypeVar("H", bound=Handler)

IF_MATCH, IF_NONE_MATCH, IDEMPOTENCY_KEY = "If-Match", "If-None-Match", "Idempotency-Key"
SESSION = "Kvstore-Session"
GUARDS = {
    IF_MATCH: "Go ahead only at this revision (an ETag), or with `*` only if the key exists.",
    IF_NONE_MATCH: "On a write, `*`: only if the key is absent. On a read, ETags that give 304.",
    IDEMPOTENCY_KEY: "A repeat within 24 hours gets the first answer and is not applied again.",
}
"""Headers that make a write safer. A write that cannot honour one refuses it."""

_PARAMETER = re.compile(r"\{(\w+)\}")


class Fields(Struct, forbid_unknown_fields=True):
    """The base of a route's query or body."""


@dataclass(slots=True)
class Route:
    method: str
    path: str
    """`{name}` stands for one segment, and `{key}` for all the rest."""
    summary: str
    handler: Handler
    query: type[Fields] = Fields
    body: Any = None
    """The JSON body's type, or None if the route takes no body."""
    result: Any = None
    status: int = 200
    media_types: tuple[str, ...] = (JSON,)
    guards: tuple[str, ...] = ()
    public: bool = False
    refused_headers: dict[str, str] = field(init=False)
    """By lower-case name."""
    _empty_query: Any = field(init=False, default=None)
    """Shared by the requests that have none, so no handler may change a query."""

    def __post_init__(self) -> None:
        refused = () if self.method == "GET" else GUARDS
        self.refused_headers = {name.lower(): name for name in refused if name not in self.guards}

    @property
    def parameters(self) -> list[str]:
        return _PARAMETER.findall(self.path)

    def parse_query(self, text: str) -> Any:
        if not text:
            if self._empty_query is None:
                self._empty_query = self._convert_query({})
            return self._empty_query
        given: dict[str, str] = {}
        for pair in filter(None, text.replace("+", " ").split("&")):
            name, _, value = map(unescape, pair.partition("="))
            if name not in self.query.__struct_fields__:
                known = ", ".join(self.query.__struct_fields__) or "none"
                raise Invalid(f"unknown query parameter {name!r:.80}; this route takes {known}")
            if name in given:
                raise Invalid(f"the query parameter {name!r} is given more than once")
            given[name] = value
        query = self._convert_query(given)
        for name, value in given.items():
            # msgspec reads 1.0 and 1e3 as integers by way of a float, which may round them.
            if type(getattr(query, name)) is int and not value.removeprefix("-").isdigit():
                raise Invalid(f"the query parameter {name!r} must be a whole number, in digits")
        return query

    def _convert_query(self, given: dict[str, str]) -> Any:
        try:
            return msgspec.convert(given, self.query, strict=False)
        except msgspec.ValidationError as error:
            raise Invalid(f"bad query: {error}") from None


class Routes(list[Route]):
    def add(self, method: str, path: str, summary: str, **options: Any) -> Callable[[H], H]:
        """A decorator. `options` are the other fields of `Route`."""

        def declare(handler: H) -> H:
            self.append(Route(method, path, summary, handler, **options))
            return handler

        return declare


class Matcher:
    def __init__(self, routes: Iterable[Route]) -> None:
        by_path: dict[str, dict[str, Route]] = {}
        for route in routes:
            by_method = by_path.setdefault(route.path, {})
            by_method[route.method] = route
            if route.method == "GET":
                by_method["HEAD"] = route
        self._patterns = [(_pattern(path).fullmatch, found) for path, found in by_path.items()]

    def match(self, path: str) -> tuple[dict[str, Route], tuple[str, ...]]:
        """The path's routes by method, and its parameters, still escaped."""
        for fullmatch, by_method in self._patterns:
            if found := fullmatch(path):
                return by_method, found.groups()
        raise RouteNotFound(f"there is no route {path!r:.140}; /openapi.json lists them")


def unescape(text: str) -> str:
    if "%" not in text and text.isascii():
        return text
    try:
        return unquote_to_bytes(text.encode(errors="surrogateescape")).decode()
    except UnicodeError:
        raise Invalid(f"{text!r:.140} in the URL is not percent-encoded UTF-8") from None


def parse_id(text: str, of: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise Invalid(f"{text!r:.40} is not a {of}'s id")
    return int(text)


def _pattern(path: str) -> re.Pattern[str]:
    literal = path.replace(".", r"\.").replace("{key}", "(.*)")
    return re.compile(_PARAMETER.sub("([^/]+)", literal))
