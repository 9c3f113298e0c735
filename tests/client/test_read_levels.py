import pytest

from kvstore_client import Invalid, Unavailable, Unsupported
from tests.simulator.story import make_story, story

__all__ = ["make_story", "story"]


async def keys(entries):
    return [entry.key async for entry in entries]


def test_a_cut_off_follower_answers_local_and_session_reads_but_no_linearizable_one(story):
    leader, follower, _ = story.roles()
    story.do(story.table("strong", leader).put("k", "old", ttl=100))
    story.wait(0.5)
    story.isolate(follower)
    story.do(story.table("strong", leader).put("k", "new"))
    table = story.table("strong", follower, timeout=1)
    for read in "local", "session":
        assert 95 < story.do(table.entry("k", read=read)).ttl < 100
        assert story.do(table.get_many(["k"], read=read)) == {"k": "old"}
        assert story.do(keys(table.scan(read=read))) == ["k"]
    with pytest.raises(Unavailable):
        story.do(table.get("k"))

    relaxed = story.client(node=follower, timeout=1).table("app.strong", read="local")
    assert story.do(relaxed.get("k")) == "old"
    with pytest.raises(Unavailable):
        story.do(relaxed.get("k", read="linearizable"))


@pytest.mark.parametrize("name", ["app.strong", "app.cached"])
def test_a_token_carries_a_session_to_another_service_and_binds_only_its_handle(story, name):
    story.do(story.admin.create_table("app.cached", mode="eventual", cache_ttl=3600))
    leader, follower, _ = story.roles()
    writer, reader = story.client(node=leader), story.client(node=follower, timeout=1)
    story.wait(0.5)
    story.isolate(follower)
    assert story.do(reader.table(name).get("k", read="session")) is None
    story.do(writer.table(name).put("k", 1))

    handed = reader.table(name, read="session", session=writer.session_token())
    with pytest.raises(Unavailable):
        story.do(handed.get("k"))
    assert story.do(handed.get("k", read="local")) is None
    assert story.do(reader.table(name).get("k", read="session")) is None
    story.heal()
    assert story.do(handed.get("k", timeout=10)) == 1


def test_a_session_read_does_not_take_a_cached_local_answer(story):
    story.do(story.admin.create_table("app.cached", mode="eventual", cache_ttl=3600))
    table = story.client(timeout=3).table("app.cached")
    story.cut(("n1", "n2"), ("n1", "n3"), ("n2", "n3"))
    story.do(table.put("k", "mine"))
    story.kill(*(node for node in story.nodes if story.do(story.table("cached", node).get("k"))))
    assert story.do(table.get("k", read="local")) is None
    with pytest.raises(Unavailable):
        story.do(table.get("k"))


def test_an_eventual_table_refuses_a_linearizable_read_even_of_a_cached_key(story):
    story.do(story.admin.create_table("app.cached", mode="eventual"))
    table = story.table("cached", "n1")
    story.do(table.get("k"))
    with pytest.raises(Unsupported, match="no single latest value"):
        story.do(table.get("k", read="linearizable"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"read": "strong"}, "linearizable, session, local"),
        ({"serve_stale": -1}, "serve_stale"),
        *(({"session": bad}, "token") for bad in ("", 7, "s1.!", "s1.é", "s1.AAAA")),
        ({"session": "s1." + "_" * 20 + "_w=="}, "token"),
    ],
)
def test_a_bad_option_is_named(story, options, cause):
    with pytest.raises(Invalid, match=cause):
        story.admin.table("app.strong", **options)
