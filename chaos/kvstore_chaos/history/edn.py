"""Reads EDN, the notation that Jepsen prints, into plain Python values.

Keywords and symbols become strings, every sequence and set a list, and a tagged value loses its
tag. A general EDN library is too slow for long histories and cannot give each event's line.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from kvstore_chaos.history.events import HistoryError
from kvstore_chaos.history.values import PLAIN, freeze, show

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*'
_TOKEN = re.compile(
    r"[ ,\t\r]*+("
    r'[^\s,;"\\#()\[\]{}][^\s,;"()\[\]{}]*'  # a number, keyword or symbol
    r"|[()\[\]{}\n]"
    rf'|{_STRING}["\\]?'  # a string, perhaps cut short
    r"|;[^\n]*"
    r'|#[{_]|#[^\s,;"()\[\]{}]*'  # a set, a discard or a tag
    r"|\\.?\w*"  # a character
    r")",
    re.DOTALL,
)
_WHOLE_STRING = re.compile(_STRING + '"', re.DOTALL)
_CLOSER = {"{": "}", "[": "]", "(": ")", "#{": "}"}
_CONSTANTS = {
    "nil": None,
    "true": True,
    "false": False,
    "##Inf": float("inf"),
    "##-Inf": float("-inf"),
    "##NaN": float("nan"),
}
_BLOCK_CHARS = 1 << 18
_MAX_DEPTH = 100
_UNSEEN = object()


def read_forms(text: str, *, unwrap: bool = False) -> Iterator[tuple[int, Any]]:
    """Yields each top-level form with the line on which it starts.

    With `unwrap`, a top-level vector or list yields its elements instead.
    """
    line = 1
    items: list[Any] = []  # of the innermost open collection
    discards = 0  # how many of its next forms `#_` has struck out
    stack: list[tuple[str, int, list[Any], int]] = []
    top = 0  # the depth at which forms are yielded
    for tokens in _token_blocks(text):
        atoms = dict(_CONSTANTS)
        for token in tokens:
            value = atoms.get(token, _UNSEEN)
            began = line
            if value is _UNSEEN:
                if token in _CLOSER:
                    if len(stack) == _MAX_DEPTH:
                        raise HistoryError(f"nested more than {_MAX_DEPTH} deep", line=line)
                    if unwrap and not stack and not discards and token in "[(":
                        top = 1
                    stack.append((token, line, items, discards))
                    items, discards = [], 0
                    continue
                if token in "}])":
                    if not stack or _CLOSER[stack[-1][0]] != token:
                        raise HistoryError(f"unexpected {token}", line=line)
                    value = items
                    opener, began, items, discards = stack.pop()
                    if opener == "{":
                        value = _to_map(value, began)
                    elif len(stack) < top:
                        top = 0
                        continue
                elif token == "\n":
                    line += 1
                    continue
                elif token[0] in ";#":
                    if token == "#_":
                        discards += 1
                    continue
                else:
                    value = _atom(token, line)
                    if "\n" in token:
                        line += token.count("\n")
                    else:
                        atoms[token] = value
            if discards:
                discards -= 1
            elif len(stack) == top:
                yield began, value
            else:
                items.append(value)
    if stack:
        opener, began, _, _ = stack[-1]
        raise HistoryError(f"this {opener} is never closed", line=began)


def _token_blocks(text: str) -> Iterator[list[str]]:
    """Tokens, a block of whole lines at a time, so that memory stays bounded."""
    start, size = 0, _BLOCK_CHARS
    while start < len(text):
        end = text.find("\n", start + size) + 1 or len(text)
        tokens = _TOKEN.findall(text, start, end)
        if end < len(text) and tokens[-1] != "\n":  # the block ends inside a string
            size *= 2
            continue
        yield tokens
        start, size = end, _BLOCK_CHARS


def _to_map(items: list[Any], line: int) -> dict[Any, Any]:
    if len(items) % 2:
        raise HistoryError("this map has a key without a value", line=line)
    keys = items[::2]
    if not PLAIN.issuperset(map(type, keys)):
        keys = [freeze(key) for key in keys]
    return dict(zip(keys, items[1::2], strict=True))


def _atom(token: str, line: int) -> Any:
    first = token[0]
    if first in ":\\":
        return token[1:]
    if first == '"':
        if not _WHOLE_STRING.fullmatch(token):
            raise HistoryError("this string is never closed", line=line)
        try:
            return json.loads(token, strict=False) if "\\" in token else token[1:-1]
        except ValueError:
            raise HistoryError("this string has an unknown escape", line=line) from None
    if first.isdigit() or (first in "+-" and token[1:2].isdigit()):
        try:
            return int(token) if token.isdigit() else _number(token)
        except (ValueError, ArithmeticError):
            raise HistoryError(f"{show(token)} is not a number", line=line) from None
    return token


def _number(token: str) -> int | float:
    if "/" in token:
        numerator, denominator = token.split("/")
        return int(numerator) / int(denominator)
    if "0x" in token:  # the address in a printed Java object
        return int(token, 16)
    token = token.rstrip("NM")
    return int(token) if token[1:].isdigit() or token.isdigit() else float(token)
