"""Output for people and for pipes. Stored text never reaches a terminal as control codes."""

import sys
from collections.abc import Sequence

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029]
_ESCAPES = {code: f"\\u{code:04x}" for code in _CONTROLS}


def printable(text: str) -> str:
    """One line. The escapes are JSON's, so compact JSON keeps its meaning."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def print_json(encoded: bytes) -> None:
    """JSON is UTF-8, whatever the locale."""
    sys.stdout.buffer.write(printable(encoded.decode()).encode() + b"\n")


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned under a header on a terminal; tab-separated, with no header, in a pipe."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        for row in cells:
            print(*row, sep="\t")
        return
    cells.insert(0, list(header))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def note(message: str) -> None:
    """For the person, not the pipe."""
    print(printable(message), file=sys.stderr)
