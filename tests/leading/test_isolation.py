"""One script for each anomaly, run at every level. It says whether the anomaly happened.

The scripts follow the cases of Martin Kleppmann's Hermitage. From read_committed up, the table
is the one that it reports for PostgreSQL.
"""

import pytest

from kvstore_client import Contention

LEVELS = RU, RC, RR, SERIALIZABLE = (
    "read_uncommitted",
    "read_committed",
    "repeatable_read",
    "serializable",
)


class Session:
    def __init__(self, transaction):
        self.transaction = transaction
        self.table = transaction.table("app.strong")
        self.get, self.put, self.rollback = self.table.get, self.table.put, transaction.rollback

    async def where(self, predicate):
        return [entry.key async for entry in self.table.scan() if predicate(entry.value)]

    async def commits(self):
        try:
            await self.transaction.commit()
        except Contention:
            return False
        return True


async def write_cycle(t1, t2, t3, stored):  # G0
    await t1.put("x", 11)
    await t2.put("x", 12)
    await t2.put("y", 22)
    await t1.put("y", 21)
    await t1.commits()
    await t2.commits()
    return await stored() not in ({"x": 11, "y": 21}, {"x": 12, "y": 22})


async def aborted_read(t1, t2, t3, stored):  # G1a, the dirty read
    await t1.put("x", 101)
    seen = await t2.get("x")
    await t1.rollback()
    assert await t2.get("x") == 10
    return seen == 101


async def intermediate_read(t1, t2, t3, stored):  # G1b
    await t1.put("x", 101)
    seen = await t2.where(lambda value: value == 101)
    await t1.put("x", 11)
    assert await t1.commits()
    return seen == ["x"]


async def circular_information_flow(t1, t2, t3, stored):  # G1c
    await t1.put("x", 11)
    await t2.put("y", 22)
    seen = (await t1.get("y"), await t2.get("x"))
    return await t1.commits() and await t2.commits() and seen == (22, 11)


async def observed_transaction_vanishes(t1, t2, t3, stored):  # OTV
    await t1.put("x", 11)
    await t1.put("y", 19)
    assert await t1.commits()
    await t2.put("x", 12)
    seen = (await t3.get("x"), await t3.get("y"))
    await t2.put("y", 18)
    await t2.commits()
    return seen == (12, 19)


async def phantom(t1, t2, t3, stored):  # PMP
    assert await t1.where(lambda value: value == 30) == []
    await t2.put("z", 30)
    assert await t2.commits()
    seen = await t1.where(lambda value: value % 3 == 0)
    return await t1.commits() and seen == ["z"]


async def lost_update(t1, t2, t3, stored):  # P4
    first, second = await t1.get("x"), await t2.get("x")
    await t1.put("x", first + 1)
    await t2.put("x", second + 1)
    assert await t1.commits()
    return await t2.commits() and (await stored())["x"] == 11


async def read_skew(t1, t2, t3, stored):  # G-single
    x = await t1.get("x")
    await t2.put("x", 12)
    await t2.put("y", 18)
    assert await t2.commits()
    total = x + await t1.get("y")
    return await t1.commits() and total != 30


async def write_skew(t1, t2, t3, stored):  # G2-item
    for each in (t1, t2):
        assert (await each.get("x"), await each.get("y")) == (10, 20)
    await t1.put("x", 11)
    await t2.put("y", 21)
    assert await t1.commits()
    return await t2.commits()


async def write_skew_on_a_predicate(t1, t2, t3, stored):  # G2
    for each in (t1, t2):
        assert await each.where(lambda value: value % 3 == 0) == []
    await t1.put("a", 30)
    await t2.put("b", 42)
    assert await t1.commits()
    return await t2.commits()


async def write_skew_on_absent_keys(t1, t2, t3, stored):  # G2, around new rows
    assert (await t1.get("a"), await t2.get("b")) == (None, None)
    await t1.put("b", 1)
    await t2.put("a", 1)
    assert await t1.commits()
    return await t2.commits()


POSSIBLE_AT = {
    write_cycle: (),
    aborted_read: (RU,),
    intermediate_read: (RU,),
    circular_information_flow: (RU,),
    observed_transaction_vanishes: (RU,),
    phantom: (RU, RC),
    lost_update: (RU, RC),
    read_skew: (RU, RC),
    write_skew: (RU, RC, RR),
    write_skew_on_a_predicate: (RU, RC, RR),
    write_skew_on_absent_keys: (RU, RC, RR),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("anomaly", POSSIBLE_AT)
def test_an_anomaly_happens_exactly_at_the_levels_that_allow_it(story, anomaly, level):
    async def run():
        await story.strong.put_many({"x": 10, "y": 20})
        sessions = [Session(await story.client().transaction(level)) for _ in range(3)]
        return await anomaly(*sessions, lambda: story.strong.get_many(["x", "y"]))

    assert story.do(run()) == (level in POSSIBLE_AT[anomaly])
