"""What the register workload asks of a client, done through etcd's JSON gateway."""

from base64 import b64decode, b64encode
from typing import Any

from msgspec import json

from kvstore_chaos.real.web import Web
from kvstore_client import ConditionFailed, Entry, OutcomeUnknown, Unavailable


class Gateway:
    """Both the client and its one table: etcd has a single space of keys."""

    def __init__(self, web: Web, serializable: bool) -> None:
        self._web = web
        self._serializable = serializable

    def table(self, _name: str) -> "Gateway":
        return self

    async def entry(self, key: str) -> Entry[Any] | None:
        request = {"key": _text(key.encode()), "serializable": self._serializable}
        for found in (await self._call("range", request)).get("kvs", ()):
            return Entry(key, json.decode(b64decode(found["value"])), int(found["mod_revision"]))
        return None

    async def put(
        self, key: str, value: Any, *, if_revision: int | None = None, if_absent: bool = False
    ) -> int:
        put = {"key": _text(key.encode()), "value": _text(json.encode(value))}
        if if_revision is None and not if_absent:
            answer = await self._call("put", put)
        else:
            # An absent key has revision 0.
            unchanged = {"key": put["key"], "target": "MOD", "mod_revision": if_revision or 0}
            request = {"compare": [unchanged], "success": [{"request_put": put}]}
            answer = await self._call("txn", request)
            if not answer.get("succeeded"):
                raise ConditionFailed(f"{key} has changed")
        return int(answer["header"]["revision"])

    async def _call(self, verb: str, request: dict[str, Any]) -> Any:
        writes = verb != "range"
        answer = await self._web.send("POST", f"/v3/kv/{verb}", writes=writes, json=request)
        if answer.status != 200:
            raise (OutcomeUnknown if writes else Unavailable)(answer.body.decode())
        return json.decode(answer.body)


def _text(raw: bytes) -> str:
    return b64encode(raw).decode()
