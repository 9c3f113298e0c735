import pytest

from tests.workflows.stuck import stuck_saga, workers

__all__ = ["stuck_saga", "workers"]


def test_a_workflow_is_started_once_and_awaited(web, namespace, workers):
    path, echo = f"/v1/workflows/{namespace.name}.o/1", f"{namespace.name}.echo"
    again = {"handler": echo, "name": "again", "argument": 2, "timeout": 90}
    body = {"kind": "tcc", "steps": [[echo, again]], "input": "tea"}
    shown = web("PUT", path + "?wait=50", body).json
    assert (shown["kind"], shown["status"]) == ("tcc", "completed")
    assert [step["result"] for step in shown["steps"]] == [["tea", None], ["tea", 2]]
    assert web("PUT", path, body).json == web("GET", path).json == shown
    assert web("PUT", path, body | {"input": "coffee"}).status == 409


def test_workflows_are_listed_a_page_at_a_time(web, namespace, workers):
    names = [f"{namespace.name}.{n}" for n in range(3)]
    for name in names:
        assert web("PUT", f"/v1/workflows/{name}", {"steps": [f"{namespace.name}.echo"]}).json
    first = web("GET", "/v1/workflows?limit=2").json
    last = web("GET", f"/v1/workflows?limit=2&after={first['next']}").json
    assert [each["name"] for each in first["workflows"] + last["workflows"]] == names
    assert last["next"] is None


@pytest.mark.parametrize("remedy", ["retry", "resolve"])
def test_a_stuck_workflow_is_attended_to(web, stuck_saga, remedy):
    path = f"/v1/workflows/{stuck_saga}"
    [listed] = web("GET", "/v1/workflows?only=needs_attention").json["workflows"]
    assert listed["name"] == stuck_saga
    assert "by Ops" in str(web("POST", f"{path}/{remedy}", {"note": "by Ops"}).json["events"])
    assert web("GET", path + "?wait=50").json["status"] == "compensated"
    assert web("POST", f"{path}/{remedy}").status == 409


def test_an_http_step_needs_an_allowed_url(web, admin, namespace, follower):
    path, body = f"/v1/steps/{namespace.name}.pay", {"url": f"{follower.http}/pay", "retry": [1]}
    assert web("PUT", path, body).status == 403
    admin.allow_push(namespace.name, [follower.http])
    assert web("PUT", path, body).json["secret"].startswith("whsec_")
    assert web("DELETE", path).json == {"dropped": f"{namespace.name}.pay"}


def test_a_chain_is_shown(web, admin, namespace):
    name = f"{namespace.name}.placed"
    admin.create_topic(name)
    admin.topic(name).publish(1, chain=f"{namespace.name}.o/1")
    shown = web("GET", f"/v1/chains/{namespace.name}.o/1").json
    assert (shown["status"], shown["events"][0]["topic"]) == ("stalled", name)


def test_bad_requests_are_named(web, namespace):
    path = f"/v1/workflows/{namespace.name}.1"
    for body in ({}, {"steps": []}, {"steps": [[[]]]}, {"steps": ["a.b"], "kind": "other"}):
        assert web("PUT", path, body).problem == (400, "invalid")
    assert web("GET", "/v1/workflows?after=zz").problem == (400, "invalid")
    assert web("PUT", path, {"steps": ["no.step"]}).status == web("GET", path).status == 404
    assert web("GET", "/v1/workflows/other.1").status == 403
