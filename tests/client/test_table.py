import itertools
import random

import pytest

from kvstore_client import ConditionFailed, Contention, Invalid, TooLarge, Unsupported, limits
from tests.client.fakes import wait_for


def test_a_key_is_written_read_and_deleted(table):
    assert table.get("k") is None and table.get("k", 7) == 7 and table.entry("k") is None
    first = table.put("k", {"n": 1})
    entry = table.entry("k")
    assert (entry.key, entry.value, entry.revision, entry.ttl) == ("k", {"n": 1}, first, None)
    second = table.put("k", None)
    assert table.get("k", "default") is None
    assert table.delete("k") > second > first
    assert table.entry("k") is None
    assert table.info().name == table.name


def test_many_keys_are_written_together_or_not_at_all(table):
    table.put_many({"a": 1, "b": None})
    with pytest.raises(Invalid):
        table.put_many({"a": 2, "c": object()})
    table.put_many({})
    assert table.get_many(iter(["b", "missing", "a", "a"])) == {"a": 1, "b": None}
    assert table.get_many([]) == {}


def test_keys_expire_and_a_plain_put_drops_the_ttl(table):
    table.put("kept", 1, ttl=600)
    assert 500 < table.entry("kept").ttl < 601
    table.put("kept", 2)
    table.put("short", 1, ttl=0.05)
    table.put_many({"also": 1}, ttl=0.05)
    wait_for(lambda: table.get("short") is None and table.get("also") is None)
    assert [(entry.key, entry.ttl) for entry in table.scan()] == [("kept", None)]


def test_the_largest_key_and_value_fit_and_more_is_refused(table):
    key, value = "é" * 2048, bytes(limits.MAX_VALUE_BYTES - 5)
    table.put(key, value)
    assert table.get(key) == value
    assert list(table.scan(after=key)) == []
    for limit, call in [
        ("4 KiB", lambda: table.get(key + "x")),
        ("1 MiB", lambda: table.put("k", value + b"x")),
        ("8 MiB", lambda: table.put_many({str(n): value for n in range(8)})),
        ("10000", lambda: table.get_many(itertools.repeat("k"))),
        ("256", lambda: table.put("k", 1, idempotency_key="x" * 257)),
    ]:
        with pytest.raises(TooLarge, match=limit):
            call()


def test_bad_arguments_are_refused_before_anything_is_sent(connect, fake):
    node = fake()
    table = connect(node.url).table("a.b")
    for cause, call in [
        ("must be a str", lambda: table.get(b"k")),
        ("empty", lambda: table.put("", 1)),
        ("Unicode", lambda: table.delete("\ud800")),
        ("if_revision is None", lambda: table.put("k", 1, if_revision=None)),
        ("if_revision is None", lambda: table.delete("k", if_revision=None)),
        ("if_revision must", lambda: table.put("k", 1, if_revision=0)),
        ("only one", lambda: table.put("k", 1, if_absent=True, if_exists=True)),
        ("only one", lambda: table.put("k", 1, ttl=1, keep_ttl=True)),
        ("ttl", lambda: table.put("k", 1, ttl=0)),
        ("ttl", lambda: table.touch("k", float("nan"))),
        ("timeout", lambda: table.get("k", timeout=-1)),
        ("increment", lambda: table.incr("k", 1.5)),
        ("greater than max", lambda: table.incr("k", min=2, max=1)),
        ("list of keys", lambda: table.get_many("abc")),
        ("list of keys", lambda: table.get_many(None)),
        ("mapping", lambda: table.put_many([("k", 1)])),
        ("limit", lambda: list(table.scan(limit=-1))),
    ]:
        with pytest.raises(Invalid, match=cause):
            call()
    assert node.requests == []


def test_scans_agree_with_a_sorted_dict(table):
    rng = random.Random(1)

    def word(least=0):
        return "".join(rng.choices("\0ab/é\uffff\U0010ffff", k=rng.randint(least, 3)))

    stored = {word(1): number for number in range(200)}
    table.put_many(stored)
    for key in rng.sample(sorted(stored), 10):
        table.delete(key)
        del stored[key]
    for _ in range(100):
        prefix, reverse = word()[: rng.randrange(3)], rng.random() < 0.5
        start, end, after = (rng.choice([None, None, word()]) for _ in range(3))
        limit = rng.choice([None, None, 0, 1, 5])
        expected = [
            (key, value)
            for key, value in sorted(stored.items(), reverse=reverse)
            if key.startswith(prefix)
            and (start is None or key >= start)
            and (end is None or key < end)
            and (after is None or (key < after if reverse else key > after))
        ]
        found = table.scan(prefix, start=start, end=end, after=after, limit=limit, reverse=reverse)
        assert [(entry.key, entry.value) for entry in found] == expected[:limit]


def test_scans_page_through_many_keys_and_large_values(table):
    stored = {f"{n:04}": bytes(400_000 if n % 400 == 0 else 1) for n in range(2100)}
    table.put_many(stored)
    assert [(entry.key, entry.value) for entry in table.scan()] == list(stored.items())
    assert [entry.key for entry in table.scan(reverse=True, limit=1500)] == [*stored][::-1][:1500]


def test_a_failed_condition_changes_nothing(strong):
    revision = strong.put("k", 1, if_absent=True)
    for call in [
        lambda: strong.put("k", 2, if_absent=True),
        lambda: strong.put("k", 2, if_revision=revision + 1),
        lambda: strong.put("other", 2, if_exists=True),
        lambda: strong.delete("k", if_revision=revision + 1),
        lambda: strong.delete("other", if_exists=True),
        lambda: strong.incr("k", 5, max=5),
        lambda: strong.incr("k", -2, min=0),
    ]:
        with pytest.raises(ConditionFailed):
            call()
    assert strong.get_many(["k", "other"]) == {"k": 1}
    assert strong.delete("k", if_revision=strong.put("k", 2, if_revision=revision))
    assert strong.delete("k") is None


def test_counters_updates_and_touch_treat_the_ttl_as_stated(strong):
    assert strong.incr("n", 2, ttl=600) == 2
    assert strong.incr("n", ttl=9000) == 3
    assert strong.update("n", lambda n: n * 2) == 6
    strong.put("n", "text", keep_ttl=True)
    assert 500 < strong.entry("n").ttl < 601
    strong.touch("n", 9000)
    assert strong.entry("n").ttl > 8000
    strong.touch("n", None)
    assert strong.entry("n").ttl is None and strong.touch("missing", 1) is None
    with pytest.raises(Invalid, match="integer"):
        strong.incr("n")


def test_update_runs_again_on_the_newer_value_and_gives_up_at_its_deadline(strong, admin):
    rival, default = admin.table(strong.name), []

    def append(items):
        rival.put("k", ["rival"]) if not items else None
        items.append("mine")
        return items

    assert strong.update("k", append, default) == ["rival", "mine"]
    assert default == []
    with pytest.raises(Contention):
        strong.update("k", lambda _: rival.put("k", 0), timeout=1)


def test_an_idempotency_key_holds_across_clients(strong, admin):
    other = admin.table(strong.name)
    for key, write in enumerate(
        [
            lambda table, **once: table.incr("n", **once),
            lambda table, **once: table.put("k", 1, if_absent=True, **once),
            lambda table, **once: table.touch("k", 60, **once),
            lambda table, **once: table.put_many({"m": 1}, **once),
            lambda table, **once: table.delete("m", **once),
        ]
    ):
        assert write(strong, idempotency_key=str(key)) == write(other, idempotency_key=str(key))
    with pytest.raises(Invalid, match="different request"):
        other.incr("n", 2, idempotency_key="0")
    assert strong.get("n") == 1


def test_an_eventual_table_refuses_what_it_cannot_do_safely(kv, space):
    table = kv.table(f"{space}.eventual")
    for call in [
        lambda: table.incr("k", max=1),
        lambda: table.touch("k", 1),
        lambda: table.update("k", lambda _: 1),
        lambda: table.put("k", 1, if_absent=True),
        lambda: table.put("k", 1, keep_ttl=True),
        lambda: table.put("k", 1, idempotency_key="once"),
        lambda: table.delete("k", if_exists=True),
    ]:
        with pytest.raises(Unsupported, match="strong"):
            call()
    assert list(table.scan()) == []
