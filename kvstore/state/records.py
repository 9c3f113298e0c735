"""Rows that many operations of one entry change: decoded once, and written once when it ends."""

from collections.abc import Callable
from typing import Any, TypeVar

from kvstore.protocol import Record, encode
from kvstore.storage.store import Store

R = TypeVar("R", bound=Record)


class Records:
    """While an entry is applied, changing what `get` returns changes the row.

    Between entries nothing is held, and `get` returns a copy.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[bytes, Any] = {}
        self._applying = False

    def begin_entry(self) -> None:
        self._applying = True

    def end_entry(self) -> None:
        self._applying = False
        for key, record in self._held.items():
            self._store.put(key, encode(record))
        self._held.clear()

    def get(self, key: bytes, decode: Callable[[bytes], R]) -> R | None:
        record: R | None = self._held.get(key)
        if record is None and (row := self._store.get(key)) is not None:
            record = decode(row)
            if self._applying:
                self._held[key] = record
        return record

    def add(self, key: bytes, record: Record) -> None:
        self._held[key] = record

    def delete(self, key: bytes) -> None:
        self._held.pop(key, None)
        self._store.delete(key)
