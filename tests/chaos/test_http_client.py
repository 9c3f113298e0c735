from random import Random

import pytest

from kvstore_chaos.history import Recorder
from kvstore_chaos.real.clients import Clients
from kvstore_chaos.real.http_client import WORKLOADS_OVER_HTTP, HttpClient
from kvstore_chaos.real.web import Web
from kvstore_chaos.workloads import WORKLOADS, Stage
from kvstore_chaos.workloads.base import NAMESPACE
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


@pytest.mark.parametrize("name", WORKLOADS_OVER_HTTP)
async def test_a_workload_listed_for_http_finds_every_method_that_it_calls(cluster, name):
    clients, recorder = Clients(cluster, Random(0)), Recorder()
    admin, mode = clients.binary(cluster.token, None, 30), next(iter(WORKLOADS[name].modes))

    def connect(token, node):
        return clients.http(token, node, 30)

    workload = WORKLOADS[name](Stage(mode, cluster.ids, Random(0), recorder, admin, connect))
    await workload.set_up()
    try:
        process = workload.process(1, "n1")
        for _ in range(30):
            await workload.step(process)
    finally:
        await admin.drop_namespace(NAMESPACE, force=True)
        await clients.close()
    assert sum(event["type"] == "ok" for event in recorder.events) >= 20
