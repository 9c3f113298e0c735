import json
from http.client import HTTPResponse
from urllib.parse import quote

import pytest

from tests.api.http.web import Web


@pytest.fixture
def partner(admin, follower, namespace):
    name = f"{namespace.name}-partner"
    web = Web(follower, admin.create_namespace(name))
    web.name, web.table = name, admin.create_table(f"{name}.levels").name
    return web


def begin(web, **options):
    begun = web("POST", "/v1/transactions", options).json
    return f"/v1/transactions/{begun['id']}", begun["handle"]


def test_a_transaction_sees_its_writes_and_its_commit_is_safe_to_repeat(web, table, key):
    web("PUT", f"/v1/kv/{table}/old", 0)
    tx, _ = begin(web)
    web("PUT", f"{tx}/kv/{table}/k", {"n": 1}, If_None_Match="*")
    web("POST", f"{tx}/incr/{table}/hits?by=2")
    web("DELETE", f"{tx}/kv/{table}/old")
    assert web("GET", f"{tx}/kv/{table}/k").json == {"n": 1}
    assert web("GET", f"{tx}/kv/{table}/old").problem == (404, "key_not_found")
    assert [entry["key"] for entry in web("GET", f"{tx}/kv/{table}").json["entries"]] == [
        "hits",
        "k",
    ]
    assert web("GET", key).status == 404

    revision = web("POST", f"{tx}/commit").json["revision"]
    assert web("GET", key).headers["ETag"] == f'"{revision}"'
    assert web("POST", f"{tx}/commit").json == {"revision": None, "repeated": True}
    assert web("GET", f"/v1/kv/{table}/hits").json == 2


def test_a_conflict_and_a_rollback_change_nothing(web, table, key):
    (first, _), (second, _) = begin(web), begin(web)
    for tx in (first, second):
        web("GET", f"{tx}/kv/{table}/k")
        web("PUT", f"{tx}/kv/{table}/k", tx)
    web("PUT", key, "theirs")
    assert web("POST", f"{first}/commit").problem == (409, "contention")
    assert web("POST", f"{second}/rollback").status == 200
    assert web("POST", f"{second}/commit").problem == (409, "contention")
    assert web("GET", key).json == "theirs"


@pytest.mark.parametrize(("ending", "status"), [("leave", 200), ("rollback", 409), (None, 409)])
def test_another_service_joins_with_its_own_token(web, table, key, partner, ending, status):
    tx, handle = begin(web)
    web("PUT", f"{tx}/kv/{table}/k", 1)
    part = (
        "/v1/transactions/"
        + partner("POST", "/v1/transactions/join", {"handle": handle}).json["id"]
    )
    partner("POST", f"{part}/incr/{partner.table}/tea")
    assert partner("GET", f"{part}/kv/{table}/k").problem == (403, "forbidden")
    assert partner("POST", f"{part}/commit").problem == (403, "forbidden")
    if ending:
        assert partner("POST", f"{part}/{ending}").status == 200
    assert web("POST", f"{tx}/commit", {"expect": [partner.name]}).status == status
    stored = web("GET", key).status, partner("GET", f"/v1/kv/{partner.table}/tea").status
    assert stored == ((200, 200) if status == 200 else (404, 404))


def test_atomic_applies_all_or_none(web, table, key):
    steps = [
        {"op": "put", "table": table, "key": "k", "value": [1], "if_absent": True},
        {"op": "incr", "table": table, "key": "n", "by": 3},
    ]
    applied = web("POST", "/v1/atomic", {"steps": steps}).json
    assert applied["results"] == [applied["revision"], 3]
    assert web("POST", "/v1/atomic", {"steps": steps[::-1]}).problem == (412, "condition_failed")
    assert web("GET", f"/v1/kv/{table}/n").json == 3
    unconditional = {"op": "put", "table": table, "key": "k", "value": 0, "if_revision": None}
    assert web("POST", "/v1/atomic", {"steps": [unconditional]}).problem == (400, "invalid")


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/transactions", {"isolation": "eventual"}),
        ("POST", "/v1/transactions", {"lifetime": 1e9}),
        ("POST", "/v1/transactions/join", {"handle": "tea"}),
        ("POST", "/v1/transactions/tea/commit", None),
        ("POST", "/v1/transactions/%FF/leave", None),
        ("POST", "/v1/leases", {"ttl": 0}),
        ("DELETE", "/v1/leases/99999999999999999999", None),
        ("POST", "/v1/locks/no-namespace", {}),
        ("GET", "/v1/watch/a.b?key=k&prefix=p", None),
    ],
)
def test_bad_input_is_refused_with_its_cause(web, method, path, body):
    assert web(method, path, body).problem == (400, "invalid")


def test_a_lock_fences_off_its_former_holder(web, namespace, key):
    lock = f"/v1/locks/{namespace.name}.jobs/nightly"
    first = web("POST", lock, {"ttl": 60, "value": "host-1"}).json
    assert web("POST", lock, {"wait": 0.05}).problem == (409, "contention")
    assert web("GET", lock).json == {"token": first["token"], "value": "host-1"}
    fenced = f"{key}?fence={quote(first['fence'])}"
    assert web("PUT", fenced, 1).status == 200
    assert web("POST", f"/v1/leases/{first['lease']}/renew").json["ttl"] == 60

    web("DELETE", f"/v1/leases/{first['lease']}")
    assert web("POST", lock, {}).json["token"] > first["token"]
    assert web("PUT", fenced, 2).problem == (412, "condition_failed")
    assert web("POST", f"/v1/leases/{first['lease']}/renew").problem == (404, "lease_not_found")


def test_leased_keys_and_registrations_go_with_their_lease(web, namespace, key, partner):
    service = f"/v1/services/{namespace.name}.api"
    lease = web("POST", service, {"value": "10.0.0.1:80", "ttl": 60}).json["lease"]
    web("PUT", f"{key}?lease={lease}", 1)
    assert partner("GET", service).status == 403
    grant = f"/v1/tables/{namespace.name}.kv-services/grants/{partner.name}"
    assert web("PUT", grant).json == {"namespaces": [partner.name]}
    assert partner("GET", service).json == {"values": ["10.0.0.1:80"]}
    web("DELETE", f"/v1/leases/{lease}")
    assert (web("GET", service).json, web("GET", key).status) == ({"values": []}, 404)


def messages(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        assert response.headers["Content-Type"] == "text/event-stream"
        fields = {}
        for line in response:
            if line.strip():
                fields.update([line.decode().rstrip("\n").split(": ", 1)])
            else:
                yield fields
                fields = {}


def test_a_watch_streams_transactions_resumes_by_id_and_ends_with_its_error(web, admin, table):
    def with_data(stream):
        return next(message for message in stream if "data" in message)

    with web.connect() as connection:
        connection.sendall(web.head(f"GET /v1/watch/{table}?prefix=o/"))
        stream = messages(connection)
        assert "id" in next(stream)
        revision = admin.table(table).put_many({"o/1": "line\nbreak", "o/2": 2, "p": 3})
        first = with_data(stream)
    assert first["id"] == str(revision)
    assert [(each["key"], each["value"]) for each in json.loads(first["data"])] == [
        ("o/1", "line\nbreak"),
        ("o/2", 2),
    ]

    admin.table(table).delete("o/1")
    with web.connect() as connection:
        connection.sendall(web.head(f"GET /v1/watch/{table}", f"Last-Event-ID: {first['id']}"))
        stream = messages(connection)
        assert [each["kind"] for each in json.loads(with_data(stream)["data"])] == ["delete"]
        admin.drop_table(table)
        error = with_data(stream)
    assert (error["event"], json.loads(error["data"])["code"]) == ("error", "table_not_found")
    assert web("GET", f"/v1/watch/{table}").problem == (404, "table_not_found")
