import pytest

from tests.api.http.web import Web

INVALID, UNSUPPORTED = (400, "invalid"), (400, "unsupported")


@pytest.fixture
def merging(admin, namespace):
    return admin.create_table(f"{namespace.name}.merging", "eventual", conflicts="keep").name


def test_a_session_header_carries_a_write_to_every_node(cluster, namespace, web, key, merging):
    for path in key, f"/v1/kv/{merging}/k":
        for number, node in enumerate(cluster.nodes):
            session = web("PUT", path, number).headers["Kvstore-Session"]
            other = Web(node, namespace.token)
            assert other("GET", f"{path}?read=session", Kvstore_Session=session).json == number


def test_a_bad_level_or_session_is_refused_and_harms_no_other_caller(web, key, merging):
    web("PUT", key, 1)
    assert web("GET", f"{key}?read=fast").problem == INVALID
    assert web("GET", key, Kvstore_Session="nonsense").problem == INVALID
    assert web("GET", f"/v1/kv/{merging}?read=linearizable").problem == UNSUPPORTED
    assert web("GET", f"{key}?read=session").json == 1


def test_counters_sets_and_versions(web, merging):
    assert web("POST", f"/v1/incr/{merging}/n?by=2").json == {"value": 2}
    counter = web("GET", f"/v1/kv/{merging}/n", If_None_Match='"0"')
    assert counter.json == 2 and "ETag" not in counter.headers

    web("POST", f"/v1/add/{merging}/s", {"members": ["a", "b"]})
    web("POST", f"/v1/discard/{merging}/s", {"members": ["a"]})
    assert web("GET", f"/v1/kv/{merging}/s").json == ["b"]

    def versions():
        return web("GET", f"/v1/versions/{merging}/v").json["versions"]

    for value in 1, 2:
        web("POST", f"/v1/resolve/{merging}/v", {"value": value, "replaces": []})
    assert [each["value"] for each in versions()] == [2, 1]
    names = [each["id"] for each in versions()]
    web("POST", f"/v1/resolve/{merging}/v", {"value": 3, "replaces": names})
    assert [each["value"] for each in versions()] == [3]
