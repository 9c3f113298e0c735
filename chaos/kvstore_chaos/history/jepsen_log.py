"""Reads the operations that Jepsen logs: `INFO jepsen.util - PROCESS TYPE F VALUE [ERROR]`.

Other log lines are skipped. Jepsen's `history.txt` has the same columns without the prefix.
"""

import re
from collections.abc import Iterator
from typing import Any

from kvstore_chaos.history.edn import read_forms
from kvstore_chaos.history.events import NEMESIS, HistoryError

_OPERATION = re.compile(
    r"(?:^\s*|\bjepsen\.(?:util|print)[\s:-]+)(\d+|:nemesis)\s+:(\S*)\s*(\S*)\s*(.*)"
)


def read_log(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, content in enumerate(text.split("\n"), 1):
        match = _OPERATION.search(content)
        if match is None:
            continue
        process, kind, f, rest = match.groups()
        fields: dict[str, Any] = {"type": kind, "f": None if f == "nil" else f.lstrip(":")}
        if not f:
            raise HistoryError("expected PROCESS TYPE F VALUE, but the line ends early", line=line)
        if process == ":nemesis":
            fields |= {"process": NEMESIS, "value": rest.strip()}
        else:
            fields |= {"process": int(process), "value": _first_form(rest, line)}
            if "\t" in rest.strip():
                fields["error"] = rest.split("\t", 1)[1].strip()
        yield line, fields


def _first_form(text: str, line: int) -> Any:
    """The error that may follow the value is free text, so it is never parsed."""
    try:
        for _, value in read_forms(text):
            return value
    except HistoryError as error:
        raise HistoryError(error.cause, line=line) from None
    raise HistoryError("expected PROCESS TYPE F VALUE, but the value is missing", line=line)
