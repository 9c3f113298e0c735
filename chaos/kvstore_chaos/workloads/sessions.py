"""The eventual workload's promises, kept through a token, a shared cache and a change feed."""

from dataclasses import replace
from typing import Any

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Stage
from kvstore_chaos.workloads.eventual import Eventual
from kvstore_client import AsyncClient, AsyncTable, Compacted, Unavailable

_WATCHER = 0
_STALE_SECONDS = 0.5


class Handover(Eventual):
    """Each session goes from service to service, on any node, with nothing but its token."""

    name = "handover"
    modes = ("eventual", "strong")

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._services: dict[str, AsyncClient] = {}
        if stage.mode == "strong":
            self.table_settings = {}  # type: ignore[misc]
            self.delete_share = 0.0  # deleting an absent key gives no revision to judge by

    async def step(self, process: Process) -> None:
        node = self.random.choice(self.stage.nodes)
        if node not in self._services:
            self._services[node] = self.stage.connect(self.token, node)
        token = process.memory.get("token")
        table = self._services[node].table(TABLE, read="session", session=token)
        await self.operate(replace(process, node=node), table)
        process.memory["token"] = table.session_token()


class SharedCache(Eventual):
    """Processes share clients, so they join each other's fetches and background refreshes."""

    name = "cache"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._clients: list[AsyncClient] = []

    def process(self, number: int, node: str | None) -> Process:
        if len(self._clients) < 2:
            self._clients.append(self.stage.connect(self.token, None))
        return Process(number, None, self._clients[number % len(self._clients)])

    async def step(self, process: Process) -> None:
        table = process.client.table(TABLE, refresh_ahead=True, serve_stale=_STALE_SECONDS)
        await self.operate(process, table)


class Feed(Eventual):
    """One process copies the table by watching it. Its copy is judged as one more replica."""

    name = "feed"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._watch: Any = None
        self._copy: dict[str, tuple[Any, int | None]] = {}
        self._watcher: Process | None = None

    def process(self, number: int, node: str | None) -> Process:
        if number != _WATCHER:
            return super().process(number, node)
        self._watcher = super().process(number, None)
        return self._watcher

    async def step(self, process: Process) -> None:
        if process is self._watcher:
            await self._follow(process, wait=0.3)
        else:
            await super().step(process)

    async def finish(self, process: Process) -> None:
        await super().finish(process)
        assert self._watcher is not None
        while not await self._follow(self._watcher, wait=0):
            pass
        for key in self.keys():
            self._record(replace(self._watcher, number=process.number, node="watcher"), key, True)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "eventual", limits=limits)

    async def _follow(self, process: Process, wait: float) -> bool:
        """Whether the copy has caught up."""
        table = process.client.table(TABLE)
        try:
            if self._watch is None:
                await self._start_over(table)
            events = await self._watch.poll(wait)
        except Unavailable:
            return False
        except Compacted:
            self._watch = None
            return False
        for event in events:
            self._copy[event.key] = (event.value, event.revision if event.kind == "put" else None)
            self._record(process, event.key, False)
        return bool(self._watch.caught_up)

    async def _start_over(self, table: AsyncTable[Any]) -> None:
        watch = table.watch()
        await watch.poll()
        self._copy = {entry.key: (entry.value, entry.revision) async for entry in table.scan()}
        self._watch = watch

    def _record(self, process: Process, key: str, final: bool) -> None:
        with self.attempt(process, "final-read" if final else "read", key=key) as read:
            read.value, read.revision = self._copy.get(key, (None, None))
