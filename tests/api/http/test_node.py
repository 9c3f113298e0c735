import re
import time

from prometheus_client.parser import text_string_to_metric_families

from kvstore.api.http.routes import ROUTES
from kvstore_client import Client
from tests.api.http.web import Web


def test_openapi_describes_every_route(follower):
    answer = Web(follower)("GET", "/openapi.json")
    paths, schemas = answer.json["paths"], answer.json["components"]["schemas"]
    operations = [paths[route.path][route.method.lower()] for route in ROUTES]
    assert len({operation["operationId"] for operation in operations}) == len(ROUTES)
    assert set(re.findall(r'"\$ref":"(.*?)"', answer.body.decode())) == {
        f"#/components/schemas/{name}" for name in schemas
    }
    parameters = {(p["in"], p["name"]) for p in paths["/v1/kv/{table}/{key}"]["put"]["parameters"]}
    assert parameters > {("path", "key"), ("query", "ttl"), ("header", "If-Match")}


def test_metrics_count_requests(web, key):
    def misses():
        families = text_string_to_metric_families(web("GET", "/metrics").body.decode())
        wanted = ("kvstore_http_request_seconds_count", {"operation": "get", "status": "404"})
        return sum(s.value for f in families for s in f.samples if (s.name, s.labels) == wanted)

    before = misses()
    web("GET", key)
    assert misses() == before + 1


def test_without_a_majority_only_strong_tables_refuse(make_cluster):
    cluster = make_cluster()
    with Client(cluster.url, timeout=30) as admin:
        admin.create_namespace("a")
        admin.create_table("a.strong")
        admin.create_table("a.eventual", "eventual")
    web = Web(cluster.node("n1"), cluster.token)
    assert web("GET", "/v1/kv/a.eventual/k").problem == (404, "key_not_found")
    cluster.kill("n2", "n3")
    deadline = time.monotonic() + 60
    while web("GET", "/readyz").status == 200:
        assert time.monotonic() < deadline
        time.sleep(0.05)

    assert web("GET", "/healthz").status == 200
    assert web("GET", "/v1/status").json["leader"] is None
    assert web("PUT", "/v1/kv/a.eventual/k", 1).status == 200
    assert web("GET", "/v1/kv/a.eventual/k").json == 1
    refused = web("PUT", "/v1/kv/a.strong/k", 1)
    assert (refused.problem, refused.headers["Retry-After"]) == ((503, "unavailable"), "1")
