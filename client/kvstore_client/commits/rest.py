"""A service that takes part over HTTP, in the manner of REST-AT: the caller's side.

PUT URL/XID  {"txstatus": STATUS, "work": ...}   200 means yes, or done
GET URL                                          {"in_doubt": [XID, ...]}
"""

import http.client
import json
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote, urlsplit

from kvstore_client import limits
from kvstore_client.errors import Aborted, Invalid

CAN_COMMIT = "TransactionCanCommit"
PREPARED = "TransactionPrepared"
COMMITTED = "TransactionCommitted"
ROLLED_BACK = "TransactionRolledBack"


class HttpResource:
    """Enlisting it gives a dict. What is put there is sent as JSON, with the call to prepare."""

    def __init__(
        self, name: str, url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 10
    ) -> None:
        self.name, self._url, self._headers = name, urlsplit(url), dict(headers or {})
        self._timeout = limits.check_seconds(timeout, "timeout")
        parts = self._url
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise Invalid("a participant's URL must start with http:// or https:// and a host")
        if parts.query or parts.username:
            raise Invalid("a participant's URL takes no query or user; give credentials in headers")

    def branch(self, xid: str) -> "_Branch":
        return _Branch(self, xid)

    def in_doubt(self, prefix: str) -> list[str]:
        listed = json.loads(self._request("GET", self._url.path or "/", None))["in_doubt"]
        return [xid for xid in listed if xid.startswith(prefix)]

    def finish(self, xid: str, commit: bool) -> None:
        self._put(xid, COMMITTED if commit else ROLLED_BACK)

    def _put(self, xid: str, status: str, work: Any = None) -> None:
        body = json.dumps({"txstatus": status, "work": work}, allow_nan=False).encode()
        self._request("PUT", f"{self._url.path.rstrip('/')}/{quote(xid, safe='')}", body)

    def _request(self, method: str, path: str, body: bytes | None) -> bytes:
        secure = self._url.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        with closing(kind(self._url.netloc, timeout=self._timeout)) as connection:
            headers = {"Content-Type": "application/json", **self._headers}
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            answer = response.read(limits.MAX_REQUEST_BYTES)
        if response.status != 200:  # "not found" too: it does not say that a prepare cannot follow
            text = answer.decode(errors="replace")
            raise Aborted(f"{self.name} answered {response.status}: {text!r:.300}")
        return answer


class _Branch:
    def __init__(self, resource: HttpResource, xid: str) -> None:
        self._resource, self._xid, self._asked = resource, xid, False
        self.work: dict[str, Any] = {}

    def can_commit(self) -> None:
        self._resource._put(self._xid, CAN_COMMIT, self.work)

    def prepare(self) -> None:
        self._asked = True
        self._resource._put(self._xid, PREPARED, self.work)

    def finish(self, commit: bool) -> None:
        if self._asked:
            self._resource.finish(self._xid, commit)

    def close(self) -> None:
        """It keeps no connection."""
