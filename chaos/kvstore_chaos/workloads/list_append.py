"""Transactions that read lists and append to them must keep their isolation level.

A list is stored in one of two ways. As one row, an append reads and rewrites it, which only a
snapshot makes safe. As a row for each element, an append is a blind insert and a read is a scan,
which tests ranges; but then appends never conflict, as snapshot isolation would need them to.
"""

from typing import Any, ClassVar

from kvstore_chaos.checkers import Limits, Verdict, Violation, check, combine
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload
from kvstore_client import AsyncTransactionTable
from kvstore_client.transactions import Isolation

_KEYS_AT_ONCE = 4
_APPENDS_PER_KEY = 15


class ListAppend(Workload):
    name = "list-append"
    isolation: ClassVar[Isolation] = "serializable"
    consistency: ClassVar[str] = "strict-serializable"

    async def set_up(self) -> None:
        await super().set_up()
        self._key_of: dict[int, int] = {}
        self._dirty_reads: list[tuple[int, int]] = []

    async def step(self, process: Process) -> None:
        first = self._last_unique // _APPENDS_PER_KEY
        steps: list[list[Any]] = []
        for _ in range(self.random.randint(1, 4)):
            key = first + self.random.randrange(_KEYS_AT_ONCE)
            # Without a snapshot, others' appends may yet land ahead of one that was read back.
            in_flux = self.consistency == "read-committed" and any(key == step[1] for step in steps)
            if in_flux or self.random.random() < 0.5:
                steps.append(["append", key, self.unique()])
                self._key_of[self._last_unique] = key
            else:
                steps.append(["r", key, None])
        await self._run(process, steps)

    async def finish(self, process: Process) -> None:
        for key in range(self._last_unique // _APPENDS_PER_KEY + _KEYS_AT_ONCE):
            await self._run(process, [["r", key, None]], must=True)

    def check(self, history: History, limits: Limits) -> Verdict:
        """Uncommitted elements have no order yet, so they are judged apart from the lists."""
        strays = [
            Violation("dirty-read", f"List {key} showed the uncommitted element {element}.", ())
            for key, element in self._dirty_reads
            if self.isolation != "read_uncommitted" or self._key_of.get(element) != key
        ]
        return combine(
            check(history, "list-append", limits=limits, consistency=self.consistency),
            Verdict.of(strays[:1], "", dirty_reads=len(self._dirty_reads)),
        )

    def _is_one_row(self, key: int) -> bool:
        return self.isolation == "repeatable_read" or (
            self.isolation == "serializable" and key % 2 == 0
        )

    async def _run(self, process: Process, steps: list[list[Any]], must: bool = False) -> None:
        with self.attempt(process, "txn", steps, must=must) as attempt:
            attempt.value = []
            appended: list[int] = []
            async with process.client.transaction(self.isolation, lifetime=5) as tx:
                table = tx.table(TABLE)
                for f, key, value in steps:
                    if f == "r":
                        value = await self._read(table, key, appended)
                    elif self._is_one_row(key):
                        await table.put(str(key), [*await self._read(table, key, appended), value])
                    else:
                        await table.put(f"{key}/{value}", value)
                        appended.append(value)
                    attempt.value.append([f, key, value])

    async def _read(self, table: AsyncTransactionTable[Any], key: int, own: list[int]) -> list[int]:
        if self._is_one_row(key):
            return list(await table.get(str(key)) or ())
        rows = sorted([(entry.revision, entry.value) async for entry in table.scan(f"{key}/")])
        uncommitted = [element for revision, element in rows if not revision]
        self._dirty_reads += [(key, element) for element in uncommitted if element not in own]
        committed = [element for revision, element in rows if revision]
        return committed + [element for element in uncommitted if element in own]


class RepeatableRead(ListAppend):
    name = "list-append-repeatable-read"
    isolation = "repeatable_read"
    consistency = "snapshot-isolation"


class ReadCommitted(ListAppend):
    name = "list-append-read-committed"
    isolation = "read_committed"
    consistency = "read-committed"


class ReadUncommitted(ListAppend):
    name = "list-append-read-uncommitted"
    isolation = "read_uncommitted"
    consistency = "read-committed"
