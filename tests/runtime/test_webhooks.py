"""Real nodes that post to an endpoint in this process."""

import contextlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from kvstore.launcher.processes import holds_within
from kvstore_client import Client
from kvstore_client.workflows import Step


def answer(status, body=b"", *headers):
    head = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", "Connection: close", *headers]
    return "\r\n".join([*head, "", ""]).encode() + body


class Endpoint(ThreadingHTTPServer):
    """`respond(path, payload)` gives the answer's bytes, or an iterator of them."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.respond, self.closing = lambda *_: answer(204), threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, dict(self.headers), body))
        response = self.server.respond(self.path, json.loads(body))
        with contextlib.suppress(OSError):
            self.wfile.writelines([response] if isinstance(response, bytes) else response)


@pytest.fixture
def endpoint():
    with Endpoint() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def kv(admin, namespace, endpoint):
    admin.allow_push(namespace.name, [endpoint.url])
    with Client(namespace.url, timeout=30) as client:
        yield client
    admin.drop_namespace(namespace.name, force=True)


@pytest.fixture
def topic(kv, namespace):
    kv.create_topic(f"{namespace.name}.paid")
    return kv.topic(f"{namespace.name}.paid")


def last_error(topic, group):
    assert holds_within(60, lambda: bool(list(topic.group(group).dead_letters())))
    (letter,) = topic.group(group).dead_letters()
    return letter.attempts, letter.error


def test_attempts_are_signed_and_share_an_id(topic, endpoint):
    answers = iter([answer(503, b"", "Set-Cookie: a=b"), answer(200), answer(200)])
    endpoint.respond = lambda *_: next(answers)
    secret = topic.push("g", endpoint.url + "/in?v=%41", retry=[0.1])
    first = topic.publish({"total": "é"}, key="k", headers={"h": "1\r\nX: y"})
    second = topic.publish(2, key="k")
    assert holds_within(60, lambda: topic.progress(second).finished)
    payloads = [Webhook(secret).verify(body, headers) for _, headers, body in endpoint.requests]
    assert [payload["id"] for payload in payloads] == [first, first, second]
    assert payloads[0] == {
        "type": topic.name,
        "id": first,
        "key": "k",
        "headers": {"h": "1\r\nX: y"},
        "data": {"total": "é"},
    }
    ids = [headers["webhook-id"] for _, headers, _ in endpoint.requests]
    assert ids[0] == ids[1] != ids[2]
    path, headers, body = endpoint.requests[1]
    assert (path, headers["Content-Type"]) == ("/in?v=%41", "application/json")
    assert "Cookie" not in headers
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)


def test_every_kind_of_bad_endpoint_comes_to_a_visible_end(admin, namespace, topic, endpoint):
    def endless(start, piece):
        yield start
        while not endpoint.closing.wait(0.01):
            yield piece

    responses = {
        "/moved": lambda: answer(307, b"", f"Location: {endpoint.url}/elsewhere"),
        "/gone": lambda: answer(410),
        "/silent": lambda: endless(b"", b""),
        "/garbage": lambda: b"\x00\xff nonsense\r\n\r\n",
        "/headers": lambda: endless(b"HTTP/1.1 200 OK\r\n", b"A: b\r\n" * 1000),
        "/stream": lambda: endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 65536),
    }
    endpoint.respond = lambda path, _: responses[path]()
    for path in responses:
        visibility, attempts = (1.5, 1) if path == "/silent" else (30, 2)
        settings = {"visibility": visibility, "max_attempts": attempts, "retry": [0.1]}
        topic.push(path[1:], endpoint.url + path, **settings)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        admin.allow_push(namespace.name, [endpoint.url, closed])
        topic.push("closed", closed + "/?token=hidden", max_attempts=1)
        message_id = topic.publish("x")
        assert last_error(topic, "closed") == (1, "cannot connect: Connection refused")
    assert last_error(topic, "moved") == (2, "HTTP 307; redirects are not followed")
    assert last_error(topic, "gone") == (1, "HTTP 410")
    assert last_error(topic, "garbage")[1].startswith("the request failed")
    assert last_error(topic, "headers")[1].startswith("the request failed")
    timeouts = ("no answer within 1.2 s", "the visibility timeout passed")
    assert last_error(topic, "silent")[1] in timeouts
    stream = f"{namespace.name}.stream"
    assert holds_within(60, lambda: topic.progress(message_id).groups[stream].state == "finished")
    assert "/elsewhere" not in [path for path, _, _ in endpoint.requests]


def test_an_http_step_returns_results_refuses_and_is_retried(kv, namespace, endpoint):
    pay, ship = f"{namespace.name}.pay", f"{namespace.name}.ship"
    unusable = [answer(500), answer(200, b"<html>"), answer(200, b" " * 70_000)]
    answers = {
        ("/pay", "action"): iter([*unusable, answer(201, b'{"charge": 7}')]),
        ("/ship", "action"): iter([answer(409, b"out of stock\n")]),
        ("/pay", "compensate"): iter([answer(409), answer(410), answer(200, b"OK")]),
    }
    endpoint.respond = lambda path, command: next(answers[path, command["phase"]])
    secret = kv.http_step(pay, endpoint.url + "/pay", retry=[0.1])
    kv.http_step(ship, endpoint.url + "/ship")
    ended = kv.saga(f"{namespace.name}.o1", [Step(pay, "card"), ship], {"total": 5}).wait(60)
    assert (ended.status, ended.error) == ("compensated", f"{ship}: out of stock")
    _, headers, body = endpoint.requests[-1]
    assert Webhook(secret).verify(body, headers) == {
        "workflow": ended.name,
        "step": pay,
        "phase": "compensate",
        "input": {"total": 5},
        "argument": "card",
        "results": {pay: {"charge": 7}},
        "attempt": 3,
        "action_succeeded": True,
    }


def test_the_next_leader_carries_on_and_none_uses_a_proxy(make_cluster, endpoint, monkeypatch):
    monkeypatch.setenv("http_proxy", endpoint.url)  # which would see a whole URL as the path
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", "")
    cluster = make_cluster()
    endpoint.respond = lambda *_: answer(503)
    with Client(cluster.url, timeout=30) as admin:
        admin.create_namespace("app")
        admin.allow_push("app", [endpoint.url])
        admin.create_topic("app.paid")
        topic = admin.topic("app.paid")
        topic.push("g", endpoint.url + "/in", retry=[0.1], visibility=1, max_attempts=1000)
        message_id = topic.publish(1)
        assert holds_within(60, lambda: bool(endpoint.requests))
        cluster.kill(cluster.leader())
        endpoint.respond = lambda *_: answer(200)
        assert holds_within(60, lambda: topic.progress(message_id).finished)
    ((path, _),) = {(path, headers["webhook-id"]) for path, headers, _ in endpoint.requests}
    assert path == "/in"
