"""The HTTP port, from the bytes of a request through its handler to the node and back."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from kvstore.api.http.routes import ROUTES
from kvstore.api.http.routing import Route
from kvstore.api.http.server import HttpApi
from kvstore.api.json_values import to_json
from kvstore_chaos.fuzzing.furnishing import TOKEN
from kvstore_chaos.fuzzing.stage import OnStage, Socket
from kvstore_chaos.simulator.cluster import ADMIN_TOKEN

_FOR_ADMIN = ("/v1/namespaces", "/v1/quotas", "/v1/audit", "/v1/cluster", "/v1/members")
_OF_EVENTUAL_TABLES = ("/v1/add", "/v1/discard", "/v1/versions", "/v1/resolve")
_STEP = {"op": "put", "table": "app.strong", "key": "k", "value": 1}
_FIELDS: dict[str, Any] = {
    "keys": ["k"],
    "values": {"k": [1, {"a": None}]},
    "members": [1, "a"],
    "value": {"a": 1.5},
    "replaces": ["00"],
    "ttl": 60,
    "headers": {"h": "v"},
    "topic": "app.topic",
    "retry": [0.1],
    "ids": [1],
    "bases": [],
    "name": "app.new",
    "settings": {},
    "callers": ["other"],
    "max_rate": 10,
    "url": "http://endpoint.invalid/",
}


class Requests(OnStage):
    """An input is what one connection sends, but `Content-Length: *` stands for the true length."""

    def _set_stage(self) -> None:
        super()._set_stage()
        stage = self.stage
        stage.loop.run_in_executor = self._run_inline  # type: ignore[attr-defined]

        async def start() -> HttpApi:
            node, client = stage.node, stage.cluster.client
            return HttpApi(client, node.monitor, node.turns, node.crowd)

        self.api = stage.run(start())

    def seeds(self) -> list[bytes]:
        chunked = b"Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n"
        guarded = b'If-Match: "1"\r\nIdempotency-Key: a\r\nKvstore-Session: AA\r\n'
        put = "PUT /v1/kv/app.strong/k?ttl=1"
        return [
            head(put, chunked) + b"1\r\n1\r\n0\r\n\r\n",
            request(put, b"x", guarded + b"Content-Type: application/octet-stream\r\n"),
            request("GET /v1/kv/app.eventual?prefix=k&limit=1&reverse=true&read=local") * 2,
            request(
                "HEAD http://kv/v1/kv/app.quorum/%6b", b"", b"Upgrade: a\r\nConnection: upgrade\r\n"
            ),
            *map(self._sample, sorted(ROUTES, key=lambda route: route.method == "DELETE")),
        ]

    def deliver(self, data: bytes) -> Socket:
        length = str(len(data.partition(b"\r\n\r\n")[2])).encode()
        return self.send(data.replace(b"Content-Length: *", b"Content-Length: " + length, 1))

    def send(self, data: bytes, seconds: float = 0.1) -> Socket:
        stage, socket = self.stage, Socket()

        async def connect() -> asyncio.Protocol:
            connection = self.api.accept()
            connection.connection_made(socket)
            middle = data[-1] % len(data) if data else 0
            for chunk in (data[:middle], data[middle:]):
                connection.data_received(chunk)
                await asyncio.sleep(0)
            return connection

        connection = stage.run(connect())
        stage.await_answer(socket, seconds)
        stage.loop.call_soon(connection.connection_lost, None)
        stage.wait(0.001)
        assert not re.search(rb"HTTP/1\.[01] 500 Internal Server Error\r\n", socket.received)
        assert not socket.aborted, "the connection's own code failed"
        return socket

    def _sample(self, route: Route) -> bytes:
        stage, path = self.stage, route.path
        fields = getattr(route.body, "__struct_fields__", ())
        in_namespace = path.startswith(("/v1/workflows", "/v1/locks", "/v1/services", "/v1/chains"))
        parameters = {
            "table": "app.kept" if path.startswith(_OF_EVENTUAL_TABLES) else "app.strong",
            "key": "app.saga" if in_namespace else "set" if "members" in fields else "k",
            "id": (stage.handle + stage.participant).hex()
            if "/transactions/" in path
            else stage.lease,
            "receipt": "-".join(map(str, stage.receipt)),
            "xid": stage.xid,
            "namespace": "other",
            "name": "new",
        }
        named = {name: parameters.get(name, f"app.{name}") for name in route.parameters}
        values = _FIELDS | {"handle": stage.handle.hex()}
        values |= {"name": "new"} if path.startswith(_FOR_ADMIN) else {}
        body = {name: values[name] for name in fields if name in values}
        if "/groups/" in path:
            body.pop("url", None)
        if "steps" in fields:
            body["steps"] = [_STEP if path == "/v1/atomic" else {"handler": "app.step"}]
        query = "&".join(f"{name}=1" for name in route.query.__struct_fields__ if name in _FIELDS)
        token = ADMIN_TOKEN if path.startswith(_FOR_ADMIN) else TOKEN
        line = f"{route.method} {path.format(**named)}?{query}"
        return request(line, to_json(body) if route.body else b"", token=token)

    def _run_inline(self, _: object, work: Callable[..., Any], *arguments: Any) -> Any:
        async def run() -> Any:
            return work(*arguments)

        return self.stage.loop.create_task(run())


def head(line: str, headers: bytes = b"", token: str = TOKEN) -> bytes:
    start = f"{line} HTTP/1.1\r\nHost: kv\r\nAuthorization: Bearer {token}\r\n"
    return start.encode() + headers + b"\r\n"


def request(line: str, body: bytes = b"", headers: bytes = b"", token: str = TOKEN) -> bytes:
    return head(line, headers + (b"Content-Length: *\r\n" if body else b""), token) + body
