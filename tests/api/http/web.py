"""A plain HTTP client that sends a path exactly as it is given."""

import json
import socket
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPMessage, HTTPResponse
from urllib.parse import urlsplit


@dataclass
class Answer:
    status: int
    headers: HTTPMessage
    body: bytes

    @classmethod
    def of(cls, response):
        return cls(response.status, response.headers, response.read())

    @property
    def json(self):
        assert self.status < 300, self.body
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)

    @property
    def problem(self):
        assert self.headers["Content-Type"] == "application/problem+json", self.body
        details = json.loads(self.body)
        assert details["status"] == self.status and details["detail"]
        return self.status, details["code"]


class Web:
    def __init__(self, node, token=None):
        self.node, self.token = node, token
        url = urlsplit(node.http)
        self._address = (url.hostname, url.port)

    def __call__(self, method, path, body=None, **headers):
        """A body that is not bytes goes as JSON. `If_Match` stands for If-Match."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if self.token:
            headers.setdefault("Authorization", f"Bearer {self.token}")
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        connection = HTTPConnection(*self._address, timeout=60)
        try:
            connection.request(method, path, body, headers)
            return Answer.of(connection.getresponse())
        finally:
            connection.close()

    def head(self, line, *headers):
        lines = [f"{line} HTTP/1.1", "Host: kv", f"Authorization: Bearer {self.token}", *headers]
        return "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")

    def connect(self):
        return socket.create_connection(self._address, timeout=60)

    def raw(self, data):
        with self.connect() as connection:
            connection.sendall(data)
            return read_answer(connection)


def read_answer(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return Answer.of(response)
