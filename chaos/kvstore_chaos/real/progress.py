"""What a round shows as it runs: a line for each fault, and on a terminal a live tally."""

import asyncio
from collections import Counter
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from kvstore_chaos.history import Recorder
from kvstore_chaos.history.events import NEMESIS
from kvstore_chaos.workloads.base import now

_REFRESH_SECONDS = 0.25


class Commentary:
    def __init__(self, recorder: Recorder, console: Console) -> None:
        self._events = recorder.events
        self._console = console
        self._read = 0
        self._counts: Counter[str] = Counter()
        self._active: dict[str, dict[str, Any]] = {}

    @property
    def tally(self) -> str:
        counts = self._counts
        return (
            f"{counts['ok']:,} ok, {counts['fail']:,} failed, {counts['info']:,} unknown, "
            f"{counts['faults']:,} faults"
        )

    async def follow(self, seconds: float) -> None:
        """Runs until it is cancelled."""
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=self._console, transient=True, auto_refresh=False)
        task, started = bar.add_task("", total=seconds), now()
        live = self._console.is_interactive
        if live:
            bar.start()
        try:
            while True:
                self._catch_up()
                elapsed = now() - started
                doing = " + ".join(self._active) or ("calm" if elapsed < seconds else "healing")
                bar.update(task, completed=elapsed, description=f"{self.tally}; {doing}")
                if live:
                    bar.refresh()
                await asyncio.sleep(_REFRESH_SECONDS)
        finally:
            if live:
                bar.stop()
            self._catch_up()

    def _catch_up(self) -> None:
        events, self._read = self._events[self._read :], len(self._events)
        for event in events:
            verb, _, name = event["f"].partition("-")
            if event["process"] != NEMESIS:
                self._counts[event["type"]] += 1
            elif verb == "start":
                self._counts["faults"] += 1
                self._active[name] = event
            else:
                start = self._active.pop(name)
                span = f"{start['time'] / 1e9:6.1f} to {event['time'] / 1e9:5.1f} s"
                self._console.out(f"{span}  {name:<15}{start['value']}")
