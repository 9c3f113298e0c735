"""The blocking driver's background work: a daemon thread that can be told to stop."""

import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Coroutine
from typing import Any


class Cancelled(BaseException):
    """Unwinds a worker, as asyncio's CancelledError does a task."""


_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop", default=None)


class Worker:
    def __init__(self, work: Coroutine[Any, Any, None], running: dict["Worker", None]) -> None:
        self._work, self._running = work, running
        self._cancelled = threading.Event()
        self._pid = os.getpid()
        running[self] = None
        run = contextvars.Context().run
        threading.Thread(target=run, args=(self._run,), name="kvstore", daemon=True).start()

    def cancel(self) -> None:
        if not self.done():
            self._cancelled.set()

    def done(self) -> bool:
        return self not in self._running or self._pid != os.getpid()

    def _run(self) -> None:
        _stop.set(self._cancelled)
        try:
            with contextlib.suppress(StopIteration, Cancelled):
                self._work.send(None)
        finally:
            del self._running[self]


def stop_if_cancelled() -> None:
    cancelled = _stop.get()
    if cancelled is not None and cancelled.is_set():
        raise Cancelled


def pause(seconds: float) -> None:
    cancelled = _stop.get()
    if cancelled is None:
        time.sleep(seconds)
    elif cancelled.wait(seconds):
        raise Cancelled
