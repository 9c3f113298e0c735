"""A log's table of contents, and its owner's few bytes that must never be lost.

There are two copies, written one after the other, so that neither a crash nor one damaged file
can lose it. Nothing acts on a new version until both are durable.
"""

import struct
import zlib

import msgspec

from kvstore.ports import StorageError, Volume
from kvstore.protocol import Natural, Record, encode

FORMAT_VERSION = 1
COPIES = ("manifest-a", "manifest-b")

_HEADER = struct.Struct(">4sII")  # magic, checksum, length
_VERSION = struct.Struct(">H")
_MAGIC = b"kvsM"


class Segment(Record):
    number: Natural
    salt: Natural
    size: Natural
    end: Natural | None = None
    """Where its records stop, once it is closed."""
    mark: int = 0
    """The highest mark among its records."""

    @property
    def name(self) -> str:
        return segment_name(self.number)


def segment_name(number: int) -> str:
    return f"{number:012}.log"


class Manifest(Record):
    generation: Natural = 0
    segments: list[Segment] = []
    note: bytes = b""


def intact_part(copy: bytes) -> bytes:
    """A copy's header and body, without what a longer one left behind. Empty if it is damaged."""
    magic, checksum, length = _HEADER.unpack_from(copy.ljust(_HEADER.size))
    body = copy[_HEADER.size :][:length]
    if magic != _MAGIC or len(body) < _VERSION.size or zlib.crc32(body) != checksum:
        return b""
    return copy[: _HEADER.size + length]


class ManifestFile:
    def __init__(self, volume: Volume) -> None:
        self._volume = volume
        self._order = list(COPIES)

    def load(self) -> Manifest | None:
        present = self._volume.names()
        copies = {name: self._read(name) for name in COPIES if name in present}
        generations = {name: copy.generation for name, copy in copies.items() if copy}
        # The best copy is overwritten last, so a crash always leaves a good one.
        self._order.sort(key=lambda name: generations.get(name, -1))
        return copies.get(self._order[-1])

    def save(self, manifest: Manifest) -> None:
        manifest.generation += 1
        body = _VERSION.pack(FORMAT_VERSION) + encode(manifest)
        for name in self._order:
            self._volume.write(name, 0, _HEADER.pack(_MAGIC, zlib.crc32(body), len(body)) + body)
            self._volume.sync(name)

    def _read(self, name: str) -> Manifest | None:
        body = intact_part(self._volume.read(name))[_HEADER.size :]
        if not body:
            return None
        (version,) = _VERSION.unpack_from(body)
        if version != FORMAT_VERSION:
            raise StorageError(
                f"the data is in format {version}, and this release reads format {FORMAT_VERSION}"
            )
        try:
            return msgspec.msgpack.decode(body[_VERSION.size :], type=Manifest)
        except ValueError:
            return None
