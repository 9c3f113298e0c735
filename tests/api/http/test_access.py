import pytest

from kvstore.api.http import callers
from kvstore.api.http.routes import ROUTES
from kvstore_client.errors import Unauthenticated
from tests.api.http.web import Web

FORBIDDEN = (403, "forbidden")


def test_namespaces_and_tables_are_managed(cluster, follower):
    root = Web(follower, cluster.token)
    old = Web(follower, root("POST", "/v1/namespaces", {"name": "shop"}).json["token"])
    assert root("POST", "/v1/namespaces", {"name": "shop"}).problem == (409, "already_exists")
    assert old("POST", "/v1/tables", {"name": "shop.a"}).status == 201
    eventual = {"mode": "eventual", "settings": {"cache_ttl": 2}}
    made = old("PUT", "/v1/tables/shop.b", eventual).json
    assert made == old("PUT", "/v1/tables/shop.b", eventual).json
    assert old("PUT", "/v1/tables/shop.b").problem == (409, "already_exists")

    new = Web(follower, root("POST", "/v1/namespaces/shop/rotate").json["token"])
    assert old("GET", "/v1/tables").problem == (401, "unauthenticated")
    assert new("DELETE", "/v1/tables/shop.a").status == 200
    assert root("GET", "/v1/tables?namespace=shop").json == {"tables": [made]}
    assert root("DELETE", "/v1/namespaces/shop").problem == (409, "conflict")
    assert root("DELETE", "/v1/namespaces/shop?force=true").status == 200
    assert "shop" not in root("GET", "/v1/namespaces").json["namespaces"]


def test_only_the_probes_and_pages_answer_without_a_token(follower):
    public = set()
    for route in ROUTES:
        for header in ("", "Basic a", "Bearer wrong", "Bearer \xe9", "Bearer " + "x" * 300):
            path = route.path.replace("/console/{key}", "/console/app.js")
            answer = Web(follower)(route.method, path, Authorization=header)
            if answer.status == 200:
                public.add(route.path)
            else:
                assert answer.problem == (401, "unauthenticated")
                assert answer.headers["WWW-Authenticate"] == "Bearer"
    pages = {"/openapi.json", "/console", "/console/{key}"}
    assert public == {"/healthz", "/readyz", "/metrics", *pages}


def test_a_token_learns_nothing_of_other_namespaces(web, admin, namespace, table):
    admin.create_namespace("private")
    admin.create_table("private.ledger")
    admin.create_topic("private.ledger")
    bodies = {"put": 1, "get_many": {"keys": ["k"]}, "put_many": {"values": {"k": 1}}}
    bodies |= {name: {"members": [1]} for name in ("add", "discard")}
    bodies |= {"resolve": {"value": 1, "replaces": []}, "create_token": {"name": "n"}}
    bodies |= {"publish": {"value": 1}, "start_capture": {"topic": "private.ledger"}}
    bodies |= {"allow_endpoints": {"bases": []}, "drop_dead_letters": {"ids": [1]}}

    def ask(route, space):
        name = f"{space}.ledger"
        others = {"key": "k", "group": "g", "name": "n"}
        path = route.path.format(table=name, topic=name, namespace=space, **others)
        query = "?ttl=1" if route.handler.__name__ == "touch" else ""
        return web(route.method, path + query, bodies.get(route.handler.__name__))

    named = [route for route in ROUTES if {"table", "topic", "namespace"} & set(route.parameters)]
    for route in filter(lambda route: "id" not in route.parameters, named):
        existing, absent = ask(route, "private"), ask(route, "absent")
        assert existing.problem == FORBIDDEN and existing.body == absent.body, route.path
    assert web("POST", "/v1/tables", {"name": "private.new"}).problem == FORBIDDEN
    assert web("POST", "/v1/namespaces", {"name": "private"}).problem == FORBIDDEN
    assert web("GET", "/v1/tables?namespace=private").problem == FORBIDDEN
    assert web("GET", "/v1/namespaces").json == {"namespaces": [namespace.name]}
    assert [each["name"] for each in web("GET", "/v1/tables").json["tables"]] == [table]
    for path in ("/metrics", "/v1/status"):
        text = web("GET", path).body.decode()
        assert "term" in text and "private" not in text and "ledger" not in text


class FakeClient:
    def __init__(self, token):
        self.token = token

    def table(self, name):
        return name

    async def whoami(self):
        if self.token.startswith("junk"):
            raise Unauthenticated("unknown")

    async def close(self):
        pass


async def test_junk_tokens_take_no_room_and_real_ones_a_bounded_amount():
    known = callers.Callers(FakeClient)
    first = await known.admit("first")
    for number in range(2 * callers.MOST_TOKENS):
        with pytest.raises(Unauthenticated):
            await known.admit(f"junk{number}")
        assert known.known(f"junk{number}") is None
    assert known.known("first") is first
    for number in range(callers.MOST_TOKENS):
        await known.admit(f"real{number}")
    assert known.known("first") is None
