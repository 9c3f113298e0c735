"""Group commit: whatever is appended during one sync becomes one record in the next."""

from typing import Any

from kvstore.ports import Callback, Clock, Volume
from kvstore.protocol import encode
from kvstore.storage.segments import SegmentFiles


class WriteAheadLog:
    """Takes over started files. Each record is a msgpack array of its owner's items."""

    def __init__(self, files: SegmentFiles, volume: Volume, clock: Clock) -> None:
        self._files = files
        self._volume = volume
        self._clock = clock
        self._items: list[Any] = []
        self._mark = 0
        self._note: bytes | None = None
        self._waiting: list[Callback] = []
        self._writing: list[Callback] | None = None
        self._scheduled = self._filling = False

    @property
    def busy(self) -> bool:
        return self._writing is not None

    def append(self, item: Any, mark: int) -> None:
        """`mark` is the owner's position. `trim` goes by it."""
        self._items.append(item)
        self._mark = max(self._mark, mark)

    def set_note(self, note: bytes) -> None:
        """The note becomes durable no later than the items appended after it."""
        self._note = note

    def sync(self, done: Callback, *, now: bool = False) -> None:
        """Calls back, in order, once all that was given so far is durable.

        The write starts at the end of the loop's turn, or `now` if the caller has its batch.
        """
        if self._writing is not None and not self._items and self._note is None:
            self._writing.append(done)
            return
        self._waiting.append(done)
        if now:
            self._write()
        elif not self._scheduled and self._writing is None:
            self._scheduled = True
            self._clock.call_soon(self._write)

    def after_current_write(self, callback: Callback) -> None:
        assert self._writing is not None
        self._writing.append(callback)

    def trim(self, mark: int) -> None:
        """Frees the oldest segments, as far as they hold no later mark."""
        self._volume.run(lambda: self._files.trim(mark), lambda: None)

    def _write(self) -> None:
        self._scheduled = False
        if self._writing is not None or not self._waiting:
            return
        note, mark = self._note, self._mark
        payload = encode(self._items) if self._items else b""
        self._writing, self._waiting = self._waiting, []
        self._items, self._mark, self._note = [], 0, None

        def job() -> None:
            if note is not None:
                self._files.save_note(note)
            if payload:
                self._files.append(mark, payload)

        self._volume.run(job, self._written)

    def _written(self) -> None:
        assert self._writing is not None
        finished, self._writing = self._writing, None
        self._write()
        for done in finished:
            done()
        if not self._filling:
            self._fill()

    def _fill(self) -> None:
        """One piece at a time, so that a write waits for no more than that."""
        self._filling = self._files.fill_due
        if self._filling:
            self._volume.run(self._files.fill_ahead, self._fill)
