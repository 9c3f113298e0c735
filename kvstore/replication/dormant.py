"""Stands in for a mode that no table has used, so that it costs no files, engine or messages."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Raw

from kvstore.replication.plugin import Batch, Done, Mode, Traits
from kvstore.state.catalog import Catalog, Table


class Dormant:
    def __init__(
        self, name: str, traits: Traits, catalog: Catalog, start: Callable[[], Mode]
    ) -> None:
        """`start` puts the mode in this one's place."""
        self.traits = traits
        self._name = name
        self._catalog = catalog
        self._start = start

    def execute(self, batch: Batch, done: Done) -> None:
        self._start().execute(batch, done)

    def receive(self, sender: str, message: Raw) -> None:
        self._start().receive(sender, message)  # the peer has heard of a table first

    def tick(self) -> None:
        pass

    def reconfigure(self) -> None:
        if any(table.mode == self._name for table in self._catalog.tables.values()):
            self._start()

    def export(self, table: Table) -> Iterator[tuple[bytes, bytes]]:
        return self._start().export(table)

    def status(self) -> dict[str, Any]:
        return {}
