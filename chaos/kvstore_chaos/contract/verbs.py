"""The clauses for a cluster in good health."""

import asyncio
from contextlib import suppress
from typing import Any

from kvstore_chaos.contract.rig import Rig, expect, refused
from kvstore_chaos.workloads.base import NAMESPACE, TABLE
from kvstore_client import ConditionFailed, limits


async def a_client_reads_its_writes_under_rising_revisions(rig: Rig) -> None:
    expect(await rig.table.get("k"), None, "a key never written")
    last = 0
    for value in ("first", b"", {"n": [1, None]}, bytes(limits.MAX_VALUE_BYTES - 8)):
        revision = await rig.table.put("k", value)
        expect(revision > last, True, f"revision {revision} is above {last}")
        entry, last = await rig.table.entry("k"), revision
        expect(entry and (entry.value, entry.revision), (value, revision), "the entry")
    await rig.table.delete("k")
    expect(await rig.table.get("k"), None, "a deleted key")
    expect(await rig.table.put("k", 1) > last, True, "the revision rises across a delete")


async def each_call_in_a_batch_gets_its_own_answer(rig: Rig) -> None:
    puts = [rig.table.put(f"k{n}", n, if_exists=n % 3 == 1) for n in range(30)]
    answers = await asyncio.gather(*puts, return_exceptions=True)
    for n, answer in enumerate(answers):
        entry = await rig.table.entry(f"k{n}")
        wanted = None if n % 3 == 1 else (n, answer)
        expect(entry and (entry.value, entry.revision), wanted, f"put {n}")
        expect(isinstance(answer, Exception), wanted is None, f"whether put {n} failed")


async def a_large_batch_of_reads_is_answered_in_full(rig: Rig) -> None:
    values = {f"k{n}": bytes([n]) * 400_000 for n in range(6)}
    for key, value in values.items():
        await rig.table.put(key, value)
    await rig.expect_everywhere(values)


async def scan_and_get_many_agree_with_the_writes(rig: Rig) -> None:
    keys = [f"k{n:04}" for n in range(1100)]  # more than a page
    await asyncio.gather(*(rig.table.put(key, key) for key in [*keys, "j", "l"]))
    await asyncio.gather(*map(rig.table.delete, keys[::7]))
    live = [key for n, key in enumerate(keys) if n % 7]

    async def scan(**options: Any) -> list[str]:
        return [entry.value async for entry in rig.table.scan("k", **options)]

    if "scan" in rig.traits.verbs:
        expect(await scan(), live, "a scan")
        expect(await scan(reverse=True), live[::-1], "a reversed scan")
        expect(await scan(after=live[3], limit=9), live[4:13], "part of a scan")
    if "get_many" in rig.traits.verbs:
        found = await rig.table.get_many([keys[0], keys[1], "absent"])
        expect(found, {keys[1]: keys[1]}, "get_many")


async def a_condition_is_honoured_or_refused(rig: Rig) -> None:
    revision = await rig.table.put("k", "kept")
    false_conditions: list[dict[str, Any]] = [{"if_absent": True}, {"if_revision": revision + 1}]
    for condition in false_conditions:
        with suppress(ConditionFailed):
            expect(await refused(rig.table.put("k", "lost", **condition)), True, "a put is stopped")
    with suppress(ConditionFailed):
        deletion = rig.table.delete("k", if_revision=revision + 1)
        expect(await refused(deletion), True, "a delete is stopped")
    await rig.expect_everywhere({"k": "kept"})


async def a_ttl_is_honoured_or_refused(rig: Rig) -> None:
    if not await refused(rig.table.put("k", 1, ttl=5)):
        expect(await rig.table.get("k"), 1, "a key before its expiry")
        await asyncio.sleep(6)
    await rig.expect_everywhere({"k": None})


async def an_idempotency_key_is_honoured_or_refused(rig: Rig) -> None:
    accepted = not await refused(rig.table.put("k", "first", idempotency_key="once"))
    if accepted:
        await rig.table.put("k", "second")
        await rig.table.put("k", "first", idempotency_key="once")
    await rig.expect_everywhere({"k": "second" if accepted else None})


async def every_declared_read_level_answers(rig: Rig) -> None:
    await rig.table.put("k", 1)
    await rig.converge()
    level: Any
    for level in rig.traits.read_levels:
        expect(await rig.at("n2").get("k", read=level), 1, f"a {level} read")


async def tables_share_nothing_even_under_one_name(rig: Rig) -> None:
    other = f"{NAMESPACE}.other"
    expect(await refused(rig.admin.create_table(other, rig.mode, typo=1)), True, "a bad setting")
    await rig.admin.create_table(other, rig.mode)
    await rig.table.put("k", "old")
    await rig.expect_everywhere({"k": None}, other)
    await rig.at("n2", other).put("k", "other")
    await rig.admin.drop_table(TABLE)
    await rig.admin.create_table(TABLE, rig.mode)
    await rig.expect_everywhere({"k": None})
    await rig.expect_everywhere({"k": "other"}, other)


CLAUSES = [
    a_client_reads_its_writes_under_rising_revisions,
    each_call_in_a_batch_gets_its_own_answer,
    a_large_batch_of_reads_is_answered_in_full,
    scan_and_get_many_agree_with_the_writes,
    a_condition_is_honoured_or_refused,
    a_ttl_is_honoured_or_refused,
    an_idempotency_key_is_honoured_or_refused,
    every_declared_read_level_answers,
    tables_share_nothing_even_under_one_name,
]
