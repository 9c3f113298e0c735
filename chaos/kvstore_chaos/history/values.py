"""Comparing and printing the arbitrary values that histories carry."""

import json
from collections.abc import Hashable
from typing import Any

# Values of these types need no freezing, which hot loops test inline.
PLAIN = frozenset({int, str, float, bytes, type(None)})


class _FrozenMap(frozenset[tuple[Hashable, Hashable]]):
    pass


class _Truth:
    """A boolean that, unlike Python's, does not equal a number."""

    def __init__(self, value: bool) -> None:
        self.value = value


_TRUTHS = {True: _Truth(True), False: _Truth(False)}


def freeze(value: Any) -> Hashable:
    """A hashable stand-in, equal exactly when the values are."""
    if isinstance(value, bool):
        return _TRUTHS[value]
    if isinstance(value, list | tuple):
        return tuple(map(freeze, value))
    if isinstance(value, dict):
        return _FrozenMap((freeze(key), freeze(item)) for key, item in value.items())
    if isinstance(value, set):
        return frozenset(map(freeze, value))
    frozen: Hashable = value
    return frozen


def jsonable(value: Any) -> Any:
    """The nearest JSON form of a value, frozen or not."""
    if isinstance(value, _Truth):
        return value.value
    if isinstance(value, dict | _FrozenMap):
        pairs = value.items() if isinstance(value, dict) else sorted(value, key=repr)
        return {key if isinstance(key, str) else show(key): jsonable(item) for key, item in pairs}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, set | frozenset):
        return [jsonable(item) for item in sorted(value, key=repr)]
    return value if value is None or isinstance(value, int | float | str) else str(value)


def show(value: Any, width: int = 80) -> str:
    """One printable line. A long value loses its middle, since lists differ at their ends."""
    text = json.dumps(jsonable(value), ensure_ascii=False)
    if len(text) > width:
        text = f"{text[: width // 3]} … {text[-(2 * width // 3) :]}"
    return printable(text)


def printable(text: str) -> str:
    """Escapes control characters, so that a history cannot drive the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]


def is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2
