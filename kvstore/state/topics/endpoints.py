"""The base URLs that the admin lets a namespace have called.

URLs are compared as text, in a strict form that no HTTP client could read in two ways.
"""

import re
from typing import Annotated

import msgspec
from msgspec import Meta

from kvstore.protocol import Name, Record, encode
from kvstore.state import keys
from kvstore.state.core import Call, State
from kvstore_client.errors import Denied, Invalid

Url = Annotated[str, Meta(max_length=2048)]

_URL = re.compile(
    r"https?://(?:[A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]{1,5})?"
    r"(?P<path>/[A-Za-z0-9_.~!$&'()*+,=:@%/-]*)?(?P<query>\?[A-Za-z0-9_.~!$&'()*+,;=:@%/?-]*)?"
)
_LEAVES_ITS_BASE = re.compile(r"/\.\.?(/|$)|%(2e|2f|5c|25)", re.IGNORECASE)

_decode_bases = msgspec.msgpack.Decoder(list[str]).decode


class NamedNamespace(Record):
    namespace: Name


class AllowEndpoints(NamedNamespace):
    bases: Annotated[list[Url], Meta(max_length=100)]


def allow_endpoints(call: Call, operation: AllowEndpoints) -> None:
    call.caller.require_admin()
    call.state.catalog.namespace(operation.namespace)
    for base in operation.bases:
        if _parse(base)["query"] is not None:
            raise Invalid("a base URL cannot have a query")
    bases = sorted({base.rstrip("/") for base in operation.bases})
    call.state.store.put(key_of(operation.namespace), encode(bases) if bases else b"")


def list_endpoints(call: Call, operation: NamedNamespace) -> list[str]:
    call.caller.require_reach(operation.namespace)
    call.state.catalog.namespace(operation.namespace)
    return _bases(call.state, operation.namespace)


def require_allowed(state: State, namespace: str, url: str) -> None:
    _parse(url)
    location = url.partition("?")[0] + "/"
    if not any(location.startswith(base + "/") for base in _bases(state, namespace)):
        raise Denied(f"the URL is under no base URL that the admin allows for {namespace!r}")


def key_of(namespace: str) -> bytes:
    return keys.ENDPOINTS + namespace.encode()


def _bases(state: State, namespace: str) -> list[str]:
    row = state.store.get(key_of(namespace))
    return [] if row is None else _decode_bases(row)


def _parse(url: str) -> re.Match[str]:
    parts = _URL.fullmatch(url)
    if parts is None or _LEAVES_ITS_BASE.search(parts["path"] or ""):
        raise Invalid(
            "a URL must be http(s)://HOST[:PORT][/PATH][?QUERY], with no user, fragment, "
            "'..' or escaped dot, slash or percent sign in its path"
        )
    return parts
