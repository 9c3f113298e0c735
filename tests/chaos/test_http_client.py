import pytest

from kvstore_chaos.real.http_client import HttpClient
from kvstore_chaos.real.web import Web
from kvstore_client import ConditionFailed, NotFound


async def test_http_gives_the_answers_of_the_client(cluster, admin, namespace):
    name = f"{namespace.name}.data"
    admin.create_table(name)
    web = Web([cluster.nodes[0].http], 30, namespace.token)
    table, native = HttpClient(web).table(name), admin.table(name)

    revision = await table.put("a/1", 1, if_absent=True)
    assert await table.entry("a/1") == native.entry("a/1")
    await table.put("a/1", b"\xff", if_revision=revision)
    assert await table.get("a/1") == b"\xff"
    with pytest.raises(ConditionFailed):
        await table.put("a/1", 3, if_revision=revision)
    await table.delete("a/1")
    assert await table.get("a/1", "absent") == "absent"

    assert [await table.incr("n", 2, idempotency_key="once") for _ in range(2)] == [2, 2]
    assert native.incr("n", 2, idempotency_key="once") == 2

    await table.put_many({f"b/{number}": number for number in range(1200)})
    assert await table.get_many(["b/7", "absent"]) == {"b/7": 7}
    assert [entry async for entry in table.scan("b/")] == list(native.scan("b/"))
    assert len([entry async for entry in table.scan(limit=3)]) == 3
    with pytest.raises(NotFound):
        await HttpClient(web).table(f"{namespace.name}.absent").get("a")
    await web.close()
