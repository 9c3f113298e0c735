"""Records a history while a workload runs, and writes it as JSON Lines."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from kvstore_chaos.history.events import NEMESIS, Event
from kvstore_chaos.history.operations import History

_INVOKED: Any = object()


class Recorder:
    """Call `invoke` before sending a request, and one completion after its answer.

    A process runs one operation at a time; threads may record different processes at once.
    Values are kept by reference, so do not change one after recording it. Any further keyword
    becomes a field of the line. The checkers and the report read `node`, `error` and `revision`.
    """

    def __init__(self, clock: Callable[[], int] = time.monotonic_ns) -> None:
        """`clock` gives nanoseconds. Times are recorded from the moment of this call."""
        self.events: list[dict[str, Any]] = []
        self._clock = clock
        self._origin_ns = clock()
        self._running: dict[int | str, dict[str, Any]] = {}

    def invoke(
        self, process: int | str, f: str, value: Any = None, *, key: Any = None, **fields: Any
    ) -> None:
        if process in self._running:
            raise ValueError(f"process {process} already has an operation running")
        self._running[process] = self._record(process, "invoke", f, key, value, fields)

    def ok(self, process: int | str, value: Any = _INVOKED, **fields: Any) -> None:
        """The operation took effect. `value` is what it read; a write needs none."""
        self._complete(process, "ok", value, fields)

    def fail(self, process: int | str, **fields: Any) -> None:
        """The operation certainly had no effect."""
        self._complete(process, "fail", _INVOKED, fields)

    def info(self, process: int | str, **fields: Any) -> None:
        """The outcome is unknown. The process may go on under the same number."""
        self._complete(process, "info", _INVOKED, fields)

    def start_fault(self, name: str, detail: Any = None) -> dict[str, Any]:
        """Faults that overlap need different names, such as `kill n1` and `kill n2`.

        Returns the line, whose `value` can be set once the detail is known.
        """
        return self._record(NEMESIS, "info", f"start-{name}", None, detail, {})

    def stop_fault(self, name: str | None = None) -> None:
        """Ends the named fault, or all of them."""
        self._record(NEMESIS, "info", f"stop-{name}" if name else "stop", None, None, {})

    def history(self) -> History:
        return History.from_events(msgspec.convert(self.events, list[Event]))

    def write(self, path: Path) -> None:
        path.write_bytes(msgspec.json.Encoder().encode_lines(self.events))

    def _complete(self, process: int | str, kind: str, value: Any, fields: dict[str, Any]) -> None:
        invocation = self._running.pop(process, None)
        if invocation is None:
            raise ValueError(f"process {process} has no operation running")
        if value is _INVOKED:
            value = invocation["value"]
        self._record(process, kind, invocation["f"], invocation.get("key"), value, fields)

    def _record(
        self, process: int | str, kind: str, f: str, key: Any, value: Any, fields: dict[str, Any]
    ) -> dict[str, Any]:
        event: dict[str, Any] = {"process": process, "type": kind, "f": f}
        if key is not None:
            event["key"] = key
        event["value"] = value
        event["time"] = self._clock() - self._origin_ns
        event.update(fields)
        self.events.append(event)
        return event
