"""How a demo speaks. A claim is printed only by testing it, and a false one ends the demo."""

import textwrap
import time
from collections.abc import Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kvstore.cli.exits import Failure

_WIDTH = 100
_INDENT = 3


class Narrator:
    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False)
        self._console.width = (
            min(self._console.width, _WIDTH) if self._console.is_terminal else _WIDTH
        )
        self._marks = "✓✗" if self._console.encoding.startswith("utf") else "+x"
        self._began = time.monotonic()
        self._chapters = 0
        self._claims = 0

    def chapter(self, title: str, explanation: str) -> None:
        self._chapters += 1
        self._console.print(f"\n{self._chapters}. {title}", style="bold cyan")
        if explanation:
            self.say(explanation)

    def say(self, text: str) -> None:
        self._wrapped(text)

    def detail(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        for line in text.splitlines():
            self._console.print(" " * (_INDENT + 2) + line, soft_wrap=True)

    def call(self, who: str, what: str, result: str, *, refused: bool = False) -> None:
        outcome = (result, "yellow" if refused else "green")
        line = Text.assemble(" " * (_INDENT + 2), (f"{who:<15}", "dim"), f"{what:<44} ", outcome)
        self._console.print(line, soft_wrap=True)

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        table = Table(*header, box=None, header_style="dim", padding=(0, 0, 0, 2))
        for row in rows:
            table.add_row(*map(str, row))
        self._console.print(Padding(table, (0, 0, 0, _INDENT), expand=False))

    def claim(self, holds: object, statement: str) -> None:
        mark, style = (self._marks[0], "bold green") if holds else (self._marks[1], "bold red")
        self._wrapped(f"{mark} {statement}", style)
        if not holds:
            raise Failure(f"this did not hold: {statement}")
        self._claims += 1

    def conclude(self, remark: str = "") -> None:
        seconds = time.monotonic() - self._began
        summary = f"All {self._claims} claims held, in {seconds:.0f} seconds."
        self._console.print(f"\n{summary} {remark}".rstrip(), style="bold")
        self._console.print("For a cluster of your own: kvstore up")

    def _wrapped(self, text: str, style: str | None = None) -> None:
        lines = textwrap.fill(text, max(self._console.width - _INDENT, 1))
        self._console.print(textwrap.indent(lines, " " * _INDENT), style=style, soft_wrap=True)
