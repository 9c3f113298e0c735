"""At sizes that show only that the tools do their work and check it."""

import asyncio
from unittest.mock import MagicMock

import pytest

from kvstore_bench.breadth import commands, features
from kvstore_bench.breadth.features import FEATURES, Subject
from kvstore_bench.breadth.survey import INTERFACES, furnish, survey
from kvstore_bench.method import Method
from kvstore_bench.rows import select
from kvstore_bench.systems import BenchError


@pytest.fixture
def method(tmp_path):
    method = Method(0.02, 1, 20, tmp_path, scale=0.0001)
    with method.ending:
        yield method


def test_growth_rows_share_a_cluster_and_read_what_they_loaded(method):
    rows = select(["growth-put", "growth-get", "growth-restart", "growth-memory", "growth-drop"])
    rows = [row for row in rows if row.name != "growth-restart-all"]
    if rows[0].missing():
        pytest.skip("not Linux")
    results = [row.measure(method) for row in rows]
    assert list(results[0].runs) == ["1,000 keys", "100 keys"]
    assert all(result.ours.figure > 0 and not result.errors for result in results)


def test_every_feature_works_through_every_interface(cluster, monkeypatch):
    monkeypatch.setattr(features, "_MOST_KEYS", 3)
    token = furnish(cluster)

    async def run():
        return [line async for line in survey(cluster, token, list(FEATURES), [10_000], 0)]

    lines = asyncio.run(run())
    assert {line.feature for line in lines} == FEATURES.keys()
    assert [line for line in lines if tuple(line.median_ms) != INTERFACES] == []


def test_an_export_with_the_right_number_of_wrong_values_is_not_timed(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "Client", MagicMock())
    monkeypatch.setattr(commands, "_run", lambda *_: (1, b'{"key": "key0", "value": "wrong"}\n'))
    with pytest.raises(BenchError, match="export did not give"):
        list(commands.exchange(MagicMock(directory=tmp_path), 10, scale=0))


async def test_a_wrong_answer_is_not_timed():
    class Forgetful:
        async def put(self, table, key, value): ...
        async def get(self, table, key): ...

    async with FEATURES["get"].prepare(Subject(Forgetful(), "table", 10)) as call:
        with pytest.raises(BenchError):
            await call()
