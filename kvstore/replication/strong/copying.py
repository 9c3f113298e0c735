"""Copying a state that keeps changing.

The rows go in key order, and with them every later write to the keys that have gone already. So
the copy ends equal to the state as it is then, and needs none of the log that was written
meanwhile, however long it took. Each page is larger by what has been written ahead of it since the
last, or a table that grew faster than the pages came would never be finished.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from kvstore.ports import Engine, KeyRange
from kvstore.protocol import encode
from kvstore.state.core import State
from kvstore.storage.store import EVERYTHING
from kvstore_client.limits import MIB

_PAGE_ROWS = 1000
_WRITES_BYTES = 1 * MIB
_MOST_EXTRA_ROWS, _MOST_EXTRA_BYTES = 4000, 4 * MIB
_MOST_UNSENT_BYTES = 128 * MIB

_decode_write = msgspec.msgpack.Decoder(tuple[dict[bytes, bytes], list[KeyRange]]).decode
_decode_writes = msgspec.msgpack.Decoder(list[bytes]).decode


class Copy:
    """Its parts pass for the rows of a transfer."""

    def __init__(self, state: State, page_bytes: int) -> None:
        self._state = state
        self._page_bytes = page_bytes
        self._next_key, self._end = EVERYTHING
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = self._ahead_rows = self._ahead_bytes = 0
        state.store.observers[self] = None

    @property
    def outrun(self) -> bool:
        """Whether writes come faster than the peer takes them, so that it must start again."""
        return self._unsent_bytes > _MOST_UNSENT_BYTES

    def on_commit(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange]) -> None:
        passed = {key: row for key, row in rows.items() if key < self._next_key}
        self._unsent.append(write := encode((passed, dropped)))
        self._unsent_bytes += len(write)
        ahead = [len(key) + len(row) for key, row in rows.items() if row and key not in passed]
        self._ahead_rows += len(ahead)
        self._ahead_bytes += sum(ahead)

    def parts(self) -> Iterator[tuple[bytes, bytes]]:
        while True:
            self._state.commit()
            writes, budget_bytes = [], _WRITES_BYTES
            while self._unsent and budget_bytes > 0:
                writes.append(write := self._unsent.popleft())
                budget_bytes -= len(write)
                self._unsent_bytes -= len(write)
            if not self._unsent:
                writes.append(encode((self._next_page(), ())))
            finished = self._next_key == self._end
            yield b"", encode(writes)
            if finished:
                return

    def _next_page(self) -> dict[bytes, bytes]:
        page: dict[bytes, bytes] = {}
        most_rows = _PAGE_ROWS + min(self._ahead_rows, _MOST_EXTRA_ROWS)
        budget_bytes = self._page_bytes + min(self._ahead_bytes, _MOST_EXTRA_BYTES)
        self._ahead_rows = self._ahead_bytes = 0
        for key, row in self._state.store.scan(self._next_key, self._end):
            if budget_bytes <= 0 or len(page) == most_rows:
                self._next_key = key
                return page
            page[key] = row
            budget_bytes -= len(key) + len(row)
        self._next_key = self._end
        return page


def store_part(engine: Engine, part: bytes) -> None:
    for write in _decode_writes(part):
        engine.write(*_decode_write(write))
