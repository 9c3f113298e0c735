import json

import pytest


@pytest.fixture
def topic(run, namespace, monkeypatch):
    monkeypatch.setenv("KVSTORE_URL", namespace.url)
    return lambda *arguments, **options: run("topic", *arguments, **options).lines


@pytest.fixture
def name(topic, namespace):
    name = f"{namespace.name}.events"
    topic("create", name)
    topic("subscribe", name, "g", "--retry", 0.1, "--retry", 0.2, "--max-attempts", 2)
    return name


def test_a_message_goes_to_the_dead_letters_and_back(topic, name, namespace):
    (number,) = topic("publish", name, "--key", "k", "--header", "a=b=c", stdin=b'["\\u001b"]')
    for how in "release", "retry", "reject":
        (message,) = map(json.loads, topic("receive", name, "g", "--wait", 30))
        topic("extend", message["receipt"], "--seconds", 60)
        topic(how, message["receipt"])
    assert (message["value"], message["headers"]) == (["\x1b"], {"a": "b=c"})
    topic("ack", message["receipt"], code=6)
    assert topic("list") == [f"{name}\t1\t1\t1"]
    assert topic("show", name) == [f"{namespace.name}.g\t1\t0\t0\t1"]
    for listing in topic("dead", name, "g"), topic("unfinished", name):
        assert [json.loads(line)["id"] for line in listing] == [int(number)]
    assert topic("replay", name, "g") == ["1"]
    topic("receive", name, "g", "--ack")
    assert json.loads(topic("progress", name, number)[0])["finished"]
    assert topic("discard", name, "g", number) == ["0"]
    topic("receive", name, "g", code=1)
    topic("publish", name, 1, "--header", "a", code=2)
    topic("unsubscribe", name, "g")
    topic("drop", name)
    topic("show", name, code=4)


def test_a_half_message_is_decided_by_hand(topic, name, namespace):
    producer = f"{namespace.name}.p"
    for half_id in "ab":
        topic("prepare", producer, half_id, name, "word")
    assert [json.loads(line)["id"] for line in topic("undecided", producer)] == ["a", "b"]
    topic("rollback", producer, "a")
    topic("commit", producer, "a", code=6)
    (number,) = topic("commit", producer, "b")
    assert json.loads(topic("receive", name, "g")[0])["id"] == int(number)
    assert topic("resume", producer) == ["0"]


def test_pushes_grants_and_capture_are_set_up(topic, name, namespace, cluster, admin):
    base, secret = cluster.nodes[0].http, "whsec_" + "A" * 32
    topic("subscribe", name, "h", "--push", base, code=5)
    assert topic("allow", namespace.name, base, "--url", cluster.url) == [base]
    pushing = ("subscribe", name, "h", "--push", base)
    assert topic(*pushing, "--secret-stdin", stdin=f"{secret}\r\n".encode()) == [secret]
    assert topic(*pushing) == [secret]
    table, guest = admin.create_table(f"{namespace.name}.t").name, f"{namespace.name}guest"
    admin.create_namespace(guest)
    topic("capture", table, code=2)
    topic("capture", table, name)
    topic("grant", name, guest, "--publish", "--no-subscribe")
    info = json.loads(topic("show", name, "--json")[0])
    assert (info["captures"], info["publishers"], info["subscribers"]) == ([table], [guest], [])
