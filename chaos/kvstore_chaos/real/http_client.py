"""The client's basic table methods over the HTTP API, so that a workload runs on either."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any
from urllib.parse import quote

from msgspec import json

from kvstore_chaos.real.web import Answer, Web
from kvstore_client import Entry, KVStoreError

WORKLOADS_OVER_HTTP = ("register", "multi-register", "counter", "set", "expiry", "eventual")
"""Those that need no more than these methods."""

_BYTES = "application/octet-stream"
_PAGE = 1000


class HttpClient:
    def __init__(self, web: Web) -> None:
        self._web = web

    def table(self, name: str) -> "HttpTable":
        return HttpTable(self._web, name)


class HttpTable:
    def __init__(self, web: Web, name: str) -> None:
        self._web = web
        self._name = name

    async def entry(self, key: str, *, timeout: float | None = None) -> Entry[Any] | None:
        answer = await self._web.send("GET", self._path("kv", key), writes=False, timeout=timeout)
        if answer.status == 404 and json.decode(answer.body)["code"] == "key_not_found":
            return None
        return Entry(key, _content(answer), int(answer.headers["ETag"].strip('"')))

    async def get(self, key: str, default: Any = None) -> Any:
        entry = await self.entry(key)
        return default if entry is None else entry.value

    async def get_many(self, keys: Iterable[str]) -> Any:
        path, body = self._path("get_many"), {"keys": list(keys)}
        return _content(await self._web.send("POST", path, writes=False, json=body))["values"]

    async def scan(
        self, prefix: str = "", *, limit: int | None = None
    ) -> AsyncIterator[Entry[Any]]:
        query: dict[str, Any] = {"prefix": prefix}
        while limit != 0:
            query["limit"] = min(limit or _PAGE, _PAGE)
            page = _content(
                await self._web.send("GET", self._path("kv"), writes=False, params=query)
            )
            for entry in page["entries"]:
                yield Entry(entry["key"], entry["value"], entry["revision"])
            query["after"], limit = page["next"], limit and limit - len(page["entries"])
            if page["next"] is None:
                return

    async def put(
        self,
        key: str,
        value: Any,
        *,
        ttl: float | None = None,
        if_revision: int | None = None,
        if_absent: bool = False,
    ) -> Any:
        headers = {"If-None-Match": "*"} if if_absent else {}
        if if_revision is not None:
            headers["If-Match"] = f'"{if_revision}"'
        if isinstance(value, bytes):
            headers["Content-Type"], body = _BYTES, value
        else:
            headers["Content-Type"], body = "application/json", json.encode(value)
        query = {} if ttl is None else {"ttl": ttl}
        return await self._write("PUT", "kv", key, data=body, headers=headers, params=query)

    async def put_many(self, values: Mapping[str, Any]) -> Any:
        return await self._write("POST", "put_many", json={"values": values})

    async def delete(self, key: str) -> Any:
        return await self._write("DELETE", "kv", key)

    async def incr(self, key: str, by: int = 1, *, idempotency_key: str | None = None) -> Any:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return await self._write("POST", "incr", key, params={"by": by}, headers=headers)

    async def _write(self, method: str, route: str, key: str | None = None, **options: Any) -> Any:
        answer = await self._web.send(method, self._path(route, key), writes=True, **options)
        (result,) = _content(answer).values()
        return result

    def _path(self, route: str, key: str | None = None) -> str:
        return f"/v1/{route}/{self._name}" + ("" if key is None else f"/{quote(key, safe='')}")


def _content(answer: Answer) -> Any:
    content = answer.body if answer.headers["Content-Type"] == _BYTES else json.decode(answer.body)
    if answer.status != 200:
        assert isinstance(content, dict)
        raise KVStoreError.from_code(content["code"], content["detail"])
    return content
