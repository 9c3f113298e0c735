"""The log's files, and what reading them back says about the last crash.

One record is written and synced at a time, so a crash can tear only the last. After each sync
an empty record, the seal, is written where the next will go. A bad record with a good one or a
seal after it was therefore synced, and has been damaged since. Segments are filled with zeros
ahead of use: a sync then has no metadata to write, and a shortened file is noticed.
"""

import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum
from random import Random

from kvstore.ports import StorageError, Volume
from kvstore.storage.manifest import Manifest, ManifestFile, Segment, segment_name

_MAGIC = b"kvsR"
_HEADER = struct.Struct(">4sIIQ")  # magic, checksum, length, mark
_CHECKED = struct.Struct(">QQIQ")  # the segment's salt, the offset, length, mark
_FIRST_SEGMENT_BYTES = 256 * 1024
_FILL_BYTES = 256 * 1024  # about a millisecond's work, where a whole segment would stall the log


class Health(IntEnum):
    SOUND = 0
    TORN = 1
    """The last record is unreadable. Almost surely it was never synced, but there is no proof."""
    DAMAGED = 2
    """Something that had been synced is unreadable."""


@dataclass
class Recovery:
    note: bytes
    records: list[tuple[int, bytes]]
    """Each one's mark and payload, up to the first that is unreadable."""
    health: Health


class SegmentFiles:
    """Every method blocks. After `start`, only the volume's jobs may call them.

    Any thread may read `fill_due`, as a hint.
    """

    def __init__(self, volume: Volume, random: Random, segment_bytes: int) -> None:
        self._volume = volume
        self._random = Random(random.getrandbits(64))
        self._segment_bytes = segment_bytes
        self._next_bytes = min(segment_bytes, _FIRST_SEGMENT_BYTES)
        self._file = ManifestFile(volume)
        self._manifest = Manifest()
        self._last_number = 0
        self._offset = self._size = 0
        self._filled_bytes = 0
        """Of the next segment, which no manifest lists yet."""
        self._last_record: tuple[Segment, int, int, bytes] | None = None

    def recover(self) -> Recovery:
        """Changes nothing on disk."""
        present = self._volume.names()
        manifest = self._file.load()
        if manifest is None and any(name.endswith(".log") for name in present):
            raise StorageError("both copies of the log's manifest are unreadable")
        self._manifest = manifest or Manifest()
        recovery = Recovery(self._manifest.note, [], Health.SOUND)
        segments, self._manifest.segments = self._manifest.segments, []
        self._last_number = max((segment.number for segment in segments), default=0)
        for segment in segments:
            data = self._volume.read(segment.name) if segment.name in present else b""
            end = _read_records(segment, data, recovery.records)
            recovery.health = _judge(segment, data, end)
            if end:
                segment.end, segment.size = end, len(data)
                self._manifest.segments.append(segment)
                mark, payload = recovery.records[-1]
                self._last_record = (segment, end - _HEADER.size - len(payload), mark, payload)
            if recovery.health:
                break
        return recovery

    def start(self, note: bytes) -> None:
        """Drops what could not be read, in the same step that saves the owner's verdict on it."""
        if self._last_record is not None:
            # It may be in the page cache alone, even marked clean there after a failed sync.
            segment, offset, mark, payload = self._last_record
            self._volume.write(segment.name, offset, _record(segment, offset, mark, payload))
            self._volume.sync(segment.name)
            self._last_record = None
        self.save_note(note)
        keep = {segment.name for segment in self._manifest.segments}
        for name in self._volume.names():
            if name.endswith(".log") and name not in keep:
                self._volume.remove(name)
        self._open_segment(0)

    def save_note(self, note: bytes) -> None:
        self._manifest.note = note
        self._file.save(self._manifest)

    def append(self, mark: int, payload: bytes) -> None:
        needed = 2 * _HEADER.size + len(payload)
        segment = self._manifest.segments[-1]
        if self._offset + needed > segment.size:
            segment.end = self._offset
            segment = self._open_segment(needed)
        self._volume.write(
            segment.name, self._offset, _record(segment, self._offset, mark, payload)
        )
        self._volume.sync(segment.name)
        segment.mark = max(segment.mark, mark)
        self._offset += _HEADER.size + len(payload)
        self._volume.write(segment.name, self._offset, _record(segment, self._offset, 0, b""))

    @property
    def fill_due(self) -> bool:
        """The next segment is filled while the second half of this one is used."""
        return (2 * self._offset - self._size) * self._next_bytes > self._filled_bytes * self._size

    def fill_ahead(self) -> None:
        """A piece of the next segment. It may be left undone."""
        if self.fill_due:
            self._fill(min(self._filled_bytes + _FILL_BYTES, self._next_bytes))

    def trim(self, mark: int) -> None:
        segments, removed = self._manifest.segments, []
        while len(segments) > 1 and segments[0].mark <= mark:
            removed.append(segments.pop(0))
        if removed:
            self._file.save(self._manifest)
            for segment in removed:
                self._volume.remove(segment.name)

    def _open_segment(self, needed: int) -> Segment:
        size = max(needed, self._next_bytes)
        self._fill(size)
        self._last_number += 1
        self._next_bytes = min(2 * self._next_bytes, self._segment_bytes)
        segment = Segment(self._last_number, self._random.getrandbits(63), size)
        self._manifest.segments.append(segment)
        self._file.save(self._manifest)
        self._offset, self._size, self._filled_bytes = 0, size, 0
        return segment

    def _fill(self, end: int) -> None:
        if end > self._filled_bytes:
            name = segment_name(self._last_number + 1)
            self._volume.write(name, self._filled_bytes, bytes(end - self._filled_bytes))
            self._volume.sync(name)
            self._filled_bytes = end


def _record(segment: Segment, offset: int, mark: int, payload: bytes) -> bytes:
    checksum = _checksum(segment, offset, mark, payload)
    return _HEADER.pack(_MAGIC, checksum, len(payload), mark) + payload


def _checksum(segment: Segment, offset: int, mark: int, payload: bytes) -> int:
    # The salt and offset keep a stored value, or a misplaced block, from passing as a record.
    return zlib.crc32(payload, zlib.crc32(_CHECKED.pack(segment.salt, offset, len(payload), mark)))


def _record_at(segment: Segment, data: bytes, offset: int) -> tuple[int, bytes] | None:
    start = offset + _HEADER.size
    if start > len(data):
        return None
    magic, checksum, length, mark = _HEADER.unpack_from(data, offset)
    if magic != _MAGIC or start + length > len(data):
        return None
    payload = data[start : start + length]
    return (mark, payload) if checksum == _checksum(segment, offset, mark, payload) else None


def _read_records(segment: Segment, data: bytes, records: list[tuple[int, bytes]]) -> int:
    offset = 0
    while offset != segment.end and (record := _record_at(segment, data, offset)) and record[1]:
        records.append(record)
        segment.mark = max(segment.mark, record[0])
        offset += _HEADER.size + len(record[1])
    return offset


def _judge(segment: Segment, data: bytes, end: int) -> Health:
    if segment.end is not None:
        return Health.SOUND if end == segment.end else Health.DAMAGED
    sealed = _record_at(segment, data, end) is not None
    if len(data) < segment.size and not sealed:
        return Health.DAMAGED
    offset = end
    while (offset := data.find(_MAGIC, offset + 1)) >= 0:
        if _record_at(segment, data, offset):
            return Health.DAMAGED
    untouched = data.count(0, end) == len(data) - end
    return Health.SOUND if sealed or untouched else Health.TORN
