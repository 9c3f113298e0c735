from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import quote

from tests.api.http.web import Web

FAILED = (412, "condition_failed")
INVALID = (400, "invalid")


def test_a_value_is_stored_read_on_every_node_and_deleted(cluster, web, key):
    written = web("PUT", key, {"n": [1, None]}, Content_Type="application/x-www-form-urlencoded")
    for node in cluster.nodes:
        read = Web(node, web.token)("GET", key)
        assert read.json == {"n": [1, None]}
        assert read.headers["ETag"] == written.headers["ETag"] == f'"{written.json["revision"]}"'
        assert read.headers["Cache-Control"] == "no-store"
    head = web("HEAD", key)
    assert (head.status, head.headers["Content-Length"]) == (200, str(len(read.body)))
    assert web("DELETE", key).json["revision"] > written.json["revision"]
    assert web("DELETE", key).json == {"revision": None}


def test_a_missing_key_is_told_from_a_missing_table_and_from_null(web, namespace, key):
    assert web("GET", key).problem == (404, "key_not_found")
    assert web("GET", f"/v1/kv/{namespace.name}.absent/k").problem == (404, "table_not_found")
    web("PUT", key, b"null")
    assert web("GET", key).json is None


def test_keys_are_kept_exactly(web, admin, table):
    spellings = {"a/b": "a/b", "a//b/": "a//b/", "/a": "/a", "../x": "../x", "a/./b": "a/./b"}
    spellings |= {"c%2Fd": "c/d", "%252F": "%2F", "q%3Fx=1": "q?x=1", "a+b%20": "a+b ", "..": ".."}
    spellings |= {"%00%0A": "\0\n", quote("é" * 2048): "é" * 2048, quote("e\u0301"): "e\u0301"}
    for path, name in spellings.items():
        assert web("PUT", f"/v1/kv/{table}/{path}", name).status == 200
        assert web("GET", f"/v1/kv/{table}/{quote(name, safe='')}").json == name
    stored = {entry.key: entry.value for entry in admin.table(table).scan()}
    assert stored == {name: name for name in spellings.values()}


def test_bytes_and_the_clients_types_cross_over(web, admin, table, key):
    for data in (b"\xff\0", b""):
        web("PUT", key, data, Content_Type="Application/Octet-Stream; x=y")
        read = web("GET", key)
        assert (read.body, read.headers["Content-Type"]) == (data, "application/octet-stream")
        assert admin.table(table).get("k") == data
    admin.table(table).put("k", {"price": Decimal("1.10")})
    assert web("GET", key).json == {"price": "1.10"}


def test_preconditions_guard_writes(web, key):
    assert web("PUT", key, 0, If_Match="*").problem == FAILED
    first = web("PUT", key, 1, If_None_Match="*").headers["ETag"]
    assert web("PUT", key, 0, If_None_Match="*").problem == FAILED
    second = web("PUT", key, 2, If_Match=first).headers["ETag"]
    for stale in (first, '"0"', '"abc"', f"W/{second}", f'"{"9" * 19}"'):
        assert web("PUT", key, 0, If_Match=stale).problem == FAILED
        assert web("DELETE", key, If_Match=stale).problem == FAILED
    for malformed in ("", "null", f"{first}, {second}"):
        assert web("PUT", key, 0, If_Match=malformed).problem == INVALID
    assert web("PUT", key, 0, If_None_Match=first).problem == INVALID
    assert web("GET", key).json == 2
    assert web("DELETE", key, If_Match=second).status == 200


def test_a_read_revalidates(web, key):
    tag = web("PUT", key, 1).headers["ETag"]
    assert web("GET", key, If_None_Match=f'"0", W/{tag}').status == 304
    assert web("GET", key, If_None_Match='"0"').json == 1
    assert web("GET", key, If_Match='"0"').problem == FAILED


def test_an_idempotency_key_holds_across_nodes(cluster, web, table, key):
    path = f"/v1/incr/{table}/k?by=5"
    for node in cluster.nodes:
        assert Web(node, web.token)("POST", path, Idempotency_Key="a").json == {"value": 5}
    assert web("PUT", key, 9, Idempotency_Key="a").problem == INVALID
    assert (
        web("PUT", key, 9, Idempotency_Key="b").json == web("PUT", key, 9, Idempotency_Key="b").json
    )


def test_concurrent_increments_each_apply_once_within_their_bound(web, table):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: web("POST", f"/v1/incr/{table}/k?max=30"), range(40)))
    assert sorted(each.json["value"] for each in answers if each.status == 200) == [*range(1, 31)]
    assert [each.problem for each in answers if each.status != 200] == [FAILED] * 10


def test_a_ttl_is_set_kept_renewed_and_removed(web, table, key):
    touch = f"/v1/touch/{table}/k"
    assert web("POST", f"{touch}?ttl=5").problem == (404, "key_not_found")
    web("PUT", f"{key}?ttl=1000.5", 1)
    web("PUT", f"{key}?keep_ttl=true", 2)
    assert 500 < float(web("GET", key).headers["Kvstore-TTL"]) < 1100
    web("POST", f"{touch}?ttl=9000")
    assert web("POST", touch).problem == INVALID
    assert float(web("GET", key).headers["Kvstore-TTL"]) > 8000
    web("POST", f"{touch}?ttl=null")
    assert "Kvstore-TTL" not in web("GET", key).headers


def test_an_eventual_table_hands_down_its_cache_lifetime(web, admin, namespace):
    table = admin.create_table(f"{namespace.name}.views", "eventual", cache_ttl=5000).name
    key = f"/v1/kv/{table}/k"
    assert web("GET", key).headers["Cache-Control"] == "private, max-age=5000"
    web("PUT", key, 1)
    read = web("GET", key)
    assert (read.json, read.headers["Age"], read.headers["Vary"]) == (
        1,
        "0",
        "Authorization, Kvstore-Session",
    )
    assert read.headers["Cache-Control"] == "private, max-age=5000"
    web("PUT", f"{key}?ttl=1000", 2)
    assert 500 < int(web("GET", key).headers["Cache-Control"].partition("=")[2]) < 1100
    assert web("PUT", key, 3, If_Match="*").problem == (400, "unsupported")


def test_a_scan_pages_in_both_directions(web, table):
    values = {f"p/{n} +&": n for n in range(7)}
    web("POST", f"/v1/put_many/{table}", {"values": values | {"null": 0, "z": 0}})
    for reverse in ("false", "true"):
        path, after, pages = f"/v1/kv/{table}?prefix=p/&limit=3&reverse={reverse}", "", []
        while not pages or pages[-1]["next"]:
            pages.append(web("GET", path + after).json)
            after = f"&after={quote(pages[-1]['next'] or '')}"
        seen = [(entry["key"], entry["value"]) for page in pages for entry in page["entries"]]
        assert (seen, len(pages)) == (sorted(values.items(), reverse=reverse == "true"), 3)
    assert web("GET", f"/v1/kv/{table}?after=null&limit=1").json["entries"][0]["key"] == "p/0 +&"


def test_a_page_of_large_values_ends_early(web, admin, table):
    admin.table(table).put_many({str(n): "x" * 1_000_000 for n in range(6)})
    page = web("GET", f"/v1/kv/{table}").json
    assert (len(page["entries"]), page["next"]) == (5, "4")


def test_put_many_stores_all_or_nothing(web, table):
    path = f"/v1/put_many/{table}"
    assert web("POST", path, {"values": {"a": 1, "b": None}}).status == 200
    assert web("POST", path, {"values": {"a": 2, "c": 2**64}}).problem == INVALID
    found = web("POST", f"/v1/get_many/{table}", {"keys": ["a", "b", "c"]})
    assert found.json == {"values": {"a": 1, "b": None}}
