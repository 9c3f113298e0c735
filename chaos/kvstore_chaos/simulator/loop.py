"""An asyncio event loop in virtual time: it jumps to the next event and never waits."""

import asyncio
import contextlib
import heapq
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class Stuck(Exception):
    """The run did not finish in the virtual time that it was given."""


class _Handle:
    __slots__ = ("arguments", "callback", "context")

    def __init__(self, callback: Any, arguments: tuple[Any, ...], context: Context | None) -> None:
        self.callback, self.arguments, self.context = callback, arguments, context

    def cancel(self) -> None:
        self.callback = None

    def run(self) -> None:
        if self.callback is None:
            return
        if self.context is None:
            self.callback(*self.arguments)
        else:
            self.context.run(self.callback, *self.arguments)


class _Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.events_run = 0
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._order = 0
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._failed: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._unheeded: list[BaseException] = []
        self._closed = False

    def at(self, when: float, callback: Callable[..., None], *arguments: Any) -> None:
        """Events at the same instant run in the order that they were given."""
        self._order += 1
        heapq.heappush(self._events, (when, self._order, callback, arguments))

    def run(self, main: Coroutine[Any, Any, T], seconds: float) -> T:
        """An exception in any event ends the run, and is raised here."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)  # type: ignore[arg-type]
        try:
            task: asyncio.Task[T] = self.create_task(main)
            events, finished, deadline = self._events, task.done, self.now + seconds
            while not finished():
                if not events or self.now > deadline:
                    raise Stuck(f"the run was still going after {seconds:g} simulated seconds")
                self.now, _, callback, arguments = heapq.heappop(events)
                self.events_run += 1
                callback(*arguments)
            return task.result()
        finally:
            asyncio._set_running_loop(outer)

    def unheeded_errors(self) -> list[BaseException]:
        """What tasks have raised that nobody awaited, whether or not they have been collected."""
        alive = [task.exception() for task in self._failed if task._log_traceback]
        self._unheeded += filter(None, alive)
        return sorted(self._unheeded, key=repr)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if task._log_traceback:  # asking for the exception would count as heeding it
            self._failed.add(task)

    def close(self) -> None:
        """Ends the tasks now. Left to the garbage collector, they would end inside another run."""
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)  # type: ignore[arg-type]
        self._closed = True
        for task in list(self._tasks):
            with contextlib.suppress(Exception):
                task.get_coro().close()
        self._events.clear()
        asyncio._set_running_loop(outer)

    # What asyncio asks of a loop

    def time(self) -> float:
        return self.now

    def call_at(
        self, when: float, callback: Any, *arguments: Any, context: Context | None = None
    ) -> Any:
        handle = _Handle(callback, arguments, context)
        self.at(max(when, self.now), handle.run)
        return handle

    def call_later(
        self, delay: float, callback: Any, *arguments: Any, context: Context | None = None
    ) -> Any:
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def call_soon(self, callback: Any, *arguments: Any, context: Context | None = None) -> Any:
        return self.call_at(self.now, callback, *arguments, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)  # type: ignore[arg-type]

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coro, loop=self, **options)  # type: ignore[arg-type]
        self._tasks[task] = None
        task.add_done_callback(self._on_task_done)
        return task

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only the garbage collector's notes come here. Their time is not fixed, so none raises."""
        if isinstance(context.get("future"), asyncio.Task) and "exception" in context:
            self._unheeded.append(context["exception"])


if TYPE_CHECKING:
    VirtualLoop = _Scheduler
else:

    class VirtualLoop(_Scheduler, asyncio.AbstractEventLoop):
        """Sockets, threads and subprocesses raise NotImplementedError."""
