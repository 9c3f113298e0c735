"""Reads JSON events: one array of them, or one after another.

msgspec does the reading and knows nothing of lines. They are worked out, with the slower
standard decoder, only when an error or an explanation asks for one.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import msgspec

from kvstore_chaos.history.events import Event, HistoryError, to_event

_BLOCK_CHARS = 1 << 16
_BETWEEN_EVENTS = re.compile(r"[\s,]*")


class JsonEvents:
    def __init__(self, text: str) -> None:
        self._text = text
        self._array = re.match(r"\s*\[", text)
        self._count = 0

    def blocks(self) -> Iterator[list[Event]]:
        try:
            for block in self._decode():
                self._count += len(block)
                yield block
        except (msgspec.DecodeError, RecursionError) as error:
            line = 1
            for line, fields in self._walk():
                to_event(fields, line)
            raise HistoryError(f"not JSON: {error}", line=line) from None

    def line_of(self, position: int) -> int:
        if self._one_event_a_line:
            return position + 1
        lines, walk = self._lines
        while len(lines) <= position:
            lines.append(next(walk)[0])
        return lines[position]

    @cached_property
    def _lines(self) -> tuple[list[int], Iterator[tuple[int, Any]]]:
        """The lines found so far, and the walk that finds more."""
        return [], self._walk()

    @cached_property
    def _one_event_a_line(self) -> bool:
        lines = self._text.count("\n") + (not self._text.endswith("\n"))
        return not self._array and lines == self._count

    def _decode(self) -> Iterator[list[Event]]:
        text = self._text
        if self._array:
            yield msgspec.json.decode(text, type=list[Event])
            return
        # Small blocks stay in the processor's cache, and their memory is reused.
        decoder = msgspec.json.Decoder(Event)
        start = 0
        while start < len(text):
            end = text.find("}\n{", start + _BLOCK_CHARS) + 1 or len(text)
            yield decoder.decode_lines(text[start:end])
            start = end

    def _walk(self) -> Iterator[tuple[int, Any]]:
        """Each event with its line. Raises at the first syntax error."""
        text, decoder = self._text, json.JSONDecoder()
        offset = self._array.end() if self._array else 0
        line, counted = 1, 0
        while gap := _BETWEEN_EVENTS.match(text, offset):
            offset = gap.end()
            line += text.count("\n", counted, offset)
            counted = offset
            if "," in gap.group() and not self._array:
                raise HistoryError("not JSON Lines: a comma between events", line=line - 1 or 1)
            if offset == len(text) or (self._array and text[offset] == "]"):
                return
            try:
                fields, offset = decoder.raw_decode(text, offset)
            except json.JSONDecodeError as error:
                # A line that was cut short only shows as an error on the next one.
                at = error.lineno if self._array else line
                raise HistoryError(f"not JSON: {error.msg}", line=at) from None
            except (RecursionError, ValueError):
                raise HistoryError("a value is too deep or too long to read", line=line) from None
            yield line, fields
