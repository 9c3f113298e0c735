"""Turns the nemesis's lines into the periods during which each fault was active.

`start-NAME` opens a period and `stop-NAME` closes it. A bare `stop` or `heal` closes them all.
Jepsen logs each line twice, so opening an open fault changes nothing. Any other line is a fault
of no duration, such as a connection reset.
"""

from typing import Any

import msgspec

from kvstore_chaos.history.events import Event


class Fault(msgspec.Struct):
    name: str
    detail: Any
    start: int
    start_ns: Any
    end: int | None = None  # None: still active when the history ends
    end_ns: Any = None


def fault_periods(lines: list[tuple[int, Event]]) -> list[Fault]:
    spellings = {"pause": "start-pause", "resume": "stop-pause", "heal": "stop"}
    functions = [_function(event) for _, event in lines]
    if "kill" in functions and "start" in functions:
        # In Jepsen's combined nemesis, `start` restarts what `kill` killed.
        spellings |= {"kill": "start-kill", "start": "stop-kill"}

    faults: list[Fault] = []
    active: dict[str, Fault] = {}
    for f, (position, event) in zip(functions, lines, strict=True):
        verb, _, name = spellings.get(f, f).partition("-")
        if verb == "stop":
            for stopped in [name] if name else list(active):
                if fault := active.pop(stopped, None):
                    fault.end, fault.end_ns = position, event.time
        elif verb == "start":
            name = name or "fault"
            if name not in active:
                active[name] = Fault(name, event.value, position, event.time)
                faults.append(active[name])
            elif event.value is not None:
                active[name].detail = event.value
        else:
            faults.append(Fault(f, event.value, position, event.time, position, event.time))
    return faults


def _function(event: Event) -> str:
    """A composed nemesis writes `start-NAME` as `[NAME start]`."""
    if isinstance(event.f, list):
        return "-".join(map(str, reversed(event.f)))
    return event.f or "fault"
