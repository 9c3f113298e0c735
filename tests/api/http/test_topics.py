import json

import pytest

from kvstore.launcher.processes import holds_within
from tests.api.http.web import Web


@pytest.fixture
def name(web, namespace):
    name = f"{namespace.name}.events"
    assert web("PUT", f"/v1/topics/{name}").json["messages"] == 0
    assert web("PUT", f"/v1/topics/{name}/groups/g").json == {"secret": None}
    return name


@pytest.fixture
def topic(name):
    return f"/v1/topics/{name}"


def receive(web, topic, **body):
    return web("POST", topic + "/groups/g/receive", {"wait": 30} | body).json["messages"]


def settle(web, message, how, body=None):
    return web("POST", f"/v1/deliveries/{message['receipt']}/{how}", body)


def test_a_message_is_published_once_and_settled_in_every_way(web, namespace, topic):
    sent = {"value": {"n": 1}, "key": "k", "headers": {"a": "b"}}
    first = web("POST", topic + "/messages", sent, Idempotency_Key="p").json
    assert web("POST", topic + "/messages", sent, Idempotency_Key="p").json == first
    attempts = []
    for how, body in ("release", None), ("retry", {"delay": 0.1}), ("reject", {"error": "no"}):
        (message,) = receive(web, topic, most=5)
        assert message.items() >= (sent | first).items()
        assert settle(web, message, "extend", {"seconds": 60}).json == {}
        assert settle(web, message, how, body).json == {}
        attempts.append(message["attempt"])
    assert attempts == [1, 1, 2]
    assert settle(web, message, "ack").problem == (409, "delivery_expired")
    (letter,) = web("GET", topic + "/groups/g/dead").json["messages"]
    assert (letter["error"], letter["value"]) == ("no", {"n": 1})
    progress = f"{topic}/messages/{first['id']}"
    standing = {f"{namespace.name}.g": {"state": "dead", "failed_attempts": 2}}
    assert web("GET", progress).json == {"finished": False, "groups": standing}
    assert web("POST", topic + "/groups/g/dead/replay").json == {"count": 1}
    assert settle(web, receive(web, topic)[0], "ack").json == {}
    assert web("GET", progress).json["finished"]
    assert receive(web, topic, wait=0) == []


def test_messages_go_with_atomic_writes_and_transactions(web, name, topic, table, key):
    publish = {"op": "publish", "topic": name, "value": 1}
    check = {"op": "check", "table": table, "key": "k", "if_exists": True}
    assert web("POST", "/v1/atomic", {"steps": [publish, check]}).status == 412
    ids = web("POST", "/v1/atomic", {"steps": [publish, publish]}).json["results"]
    one, two = receive(web, topic, most=5)
    assert [one["id"], two["id"]] == ids
    web("POST", "/v1/atomic", {"steps": [{"op": "ack", "receipt": one["receipt"]}]})
    for ending in "rollback", "commit":
        tx = "/v1/transactions/" + web("POST", "/v1/transactions").json["id"]
        assert web("POST", f"{tx}/publish/{name}", {"value": ending}).json == {}
        assert web("POST", f"{tx}/ack/{two['receipt']}").json == {}
        ended = web("POST", f"{tx}/{ending}").json
    (left,) = web("GET", topic + "/messages").json["messages"]
    assert ([left["id"]], left["value"]) == (ended["published"], "commit")


def test_pages_go_past_a_value_that_cannot_be_read(web, admin, name, topic):
    raw = admin.topic(name)
    raw._inner.encode = bytes
    raw.publish_many([b"\x01", b"\xc1", b"\x03"])
    page = web("GET", topic + "/messages?limit=2").json
    rest = web("GET", f"{topic}/messages?limit=2&after={page['next']}").json
    assert [each.get("value") for each in page["messages"] + rest["messages"]] == [1, None, 3]
    assert rest["next"] is None and "not a value" in page["messages"][1]["unreadable"]


def test_a_consumer_that_hangs_up_while_waiting_costs_no_attempt(web, topic):
    def receives_answered():
        lines = web("GET", "/metrics").body.decode().splitlines()
        return [line for line in lines if '"receive"' in line and "_count" in line]

    before, body = receives_answered(), json.dumps({"wait": 30}).encode()
    head = web.head(f"POST {topic}/groups/g/receive", f"Content-Length: {len(body)}")
    with web.connect() as connection:
        connection.sendall(head + body)
        web("GET", topic)
    web("POST", topic + "/messages", {"value": 1})
    assert holds_within(30, lambda: receives_answered() != before)
    assert [message["attempt"] for message in receive(web, topic, wait=0)] == [1]


def test_a_half_message_is_checked_back_and_decided_once(web, namespace, name, topic):
    producer = f"/v1/producers/{namespace.name}.p"
    assert web("PUT", producer, {"max_attempts": 3}).json == {}
    for half_id in "a%2F1", "b":
        half = {"topic": name, "value": [half_id], "check_after": 0.01}
        assert web("PUT", f"{producer}/halves/{half_id}", half).json == {}
    listed = web("GET", producer + "/halves").json["messages"]
    assert [(each["id"], each["value"]) for each in listed] == [("a/1", ["a%2F1"]), ("b", ["b"])]
    assert web("POST", producer + "/checks", {"wait": 30}).json["messages"][0]["id"] == "a/1"
    committed = web("POST", producer + "/halves/a%2F1/commit").json
    assert web("POST", producer + "/halves/b/rollback").json == {}
    assert web("POST", producer + "/halves/b/commit").problem == (409, "already_decided")
    assert [message["id"] for message in receive(web, topic, most=5)] == [committed["id"]]
    assert web("POST", producer + "/resume").json == {"count": 0}
    assert web("DELETE", producer).json == {}


def test_grants_capture_and_endpoints(web, admin, cluster, namespace, name, topic, table, key):
    guest = namespace.name + "guest"
    other = Web(web.node, admin.create_namespace(guest))
    assert other("PUT", topic + "/groups/g").status == 403
    web("PUT", f"{topic}/grants/{guest}")
    assert other("PUT", topic + "/groups/g").status == 200
    assert other("POST", topic + "/messages", {"value": 1}).status == 403
    web("PUT", f"/v1/tables/{table}/capture", {"topic": name})
    web("PUT", key, 5)
    web("DELETE", f"/v1/tables/{table}/capture")
    web("PUT", key, 6)
    assert [message["value"] for message in receive(other, topic, most=5)] == [5]
    web("DELETE", f"{topic}/grants/{guest}")
    assert other("POST", topic + "/groups/g/receive").status == 403

    endpoints, allowed = f"/v1/namespaces/{namespace.name}/endpoints", {"bases": [web.node.http]}
    hook = {"url": web.node.http + "/hook"}
    assert (
        web("PUT", endpoints, allowed).status == web("PUT", topic + "/groups/h", hook).status == 403
    )
    assert Web(web.node, cluster.token)("PUT", endpoints, allowed).json == allowed
    assert web("PUT", topic + "/groups/h", hook).json["secret"].startswith("whsec_")
    assert web("DELETE", topic).json == {}
    assert web("GET", "/v1/topics").json == {"topics": []}


def test_bad_input_is_refused_and_a_full_topic_throttles(web, topic):
    for method, path, body in [
        ("POST", "/messages", {}),
        ("POST", "/messages", {"value": 1, "delay": -1}),
        ("POST", "/messages", {"value": 1, "key": "\ud800"}),
        ("GET", "/messages/x", None),
        ("GET", "/messages?after=-1", None),
        ("GET", "/messages?older_than=nan", None),
        ("PUT", "/groups/g", {"retry": []}),
        ("PUT", "/groups/g", {"secret": "s"}),
        ("POST", "/groups/g/receive", {"wait": 61}),
        ("POST", "/groups/g/dead/drop", {}),
        ("POST", "/groups/g/dead/drop", {"ids": [2**70]}),
    ]:
        assert web(method, topic + path, body).problem == (400, "invalid"), (path, body)
    assert web("POST", topic + "/groups/x/receive").problem == (404, "group_not_found")
    web("PUT", topic, {"max_messages": 1})
    assert [web("POST", topic + "/messages", {"value": 1}).status for _ in "12"] == [201, 429]
