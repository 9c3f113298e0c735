"""One line of a history, and the error for a history that cannot be understood."""

from typing import Any, Literal

import msgspec

NEMESIS = "nemesis"


class Event(msgspec.Struct, gc=False):
    """The fields that checkers and reports use. A file may hold others."""

    process: int | str
    type: Literal["invoke", "ok", "fail", "info"]
    f: str | list[Any] | None = None  # a list only from a nemesis made of several
    value: Any = None
    key: Any = None
    time: Any = None
    node: Any = None
    error: Any = None
    revision: Any = None


class HistoryError(ValueError):
    """Malformed input. `position` counts events from 0, and `line` counts lines from 1."""

    def __init__(self, cause: str, *, position: int | None = None, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.position = position
        self.line = line

    def __str__(self) -> str:
        if self.line is not None:
            return f"line {self.line}: {self.cause}"
        if self.position is not None:
            return f"event {self.position + 1}: {self.cause}"
        return self.cause


def to_event(fields: object, line: int) -> Event:
    try:
        return msgspec.convert(fields, Event)
    except msgspec.ValidationError as error:
        raise HistoryError(f"not an event: {error}", line=line) from None
