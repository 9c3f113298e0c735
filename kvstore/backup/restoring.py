"""Writing a backup's rows to empty volumes, from which any node of a new cluster can start."""

import asyncio
import itertools
from collections.abc import Callable, Mapping

import msgspec

from kvstore.backup.file import BadBackup, Contents, Reader
from kvstore.node import STRONG_VOLUME
from kvstore.ports import Callback, Volume
from kvstore.protocol import encode
from kvstore.replication.durable import fill_engine
from kvstore.replication.plugin import ModeClass, Restorable
from kvstore.replication.strong.log import Promises
from kvstore.replication.strong.replica import engine_name
from kvstore.state import keys, restoration
from kvstore.state.core import Position
from kvstore.storage.manifest import Manifest, ManifestFile
from kvstore.storage.store import POSITION_KEY, Rows
from kvstore_client.errors import Invalid

_CLOCK_TOLERANCE_MS = 5000
# Without its members, a state takes the config's as its founders.
_LEFT_BEHIND = (keys.MEMBERS, keys.RESTORATION)


def require_restorable(contents: Contents, modes: Mapping[str, ModeClass], now_ms: int) -> None:
    header = contents.header
    if header.modes[:1] != ["strong"]:
        raise BadBackup("the backup is malformed: it has no strong state")
    for name in header.modes[1:]:
        if not isinstance(modes.get(name), Restorable):
            raise Invalid(f"the backup has tables of the mode {name}, which is not installed here")
    if now_ms < header.taken_ms - _CLOCK_TOLERANCE_MS:
        raise Invalid(
            f"this machine's clock is {(header.taken_ms - now_ms) // 1000} seconds behind the time "
            "of the backup; set it first, since it decides where revisions go on from"
        )


async def restore(
    reader: Reader,
    contents: Contents,
    volume: Callable[[str], Volume],
    modes: Mapping[str, ModeClass],
    now_ms: int,
) -> None:
    """`contents` is what an earlier reading found. After an error the volumes are of no use."""
    for name, parts in itertools.groupby(reader.parts(), lambda part: part.mode):
        rows = itertools.chain.from_iterable(part.rows for part in parts)
        finished = asyncio.Event()
        if name == "strong":
            _restore_strong(volume(STRONG_VOLUME), rows, contents, finished.set)
        else:
            mode = modes[name]
            assert isinstance(mode, Restorable)
            mode.restore(volume(name), rows, restoration.floor_at(now_ms), finished.set)
        await finished.wait()
    if reader.digest != contents.digest:
        raise BadBackup("the backup changed while it was being read")


def _restore_strong(volume: Volume, rows: Rows, contents: Contents, done: Callback) -> None:
    def carried_over() -> Rows:
        position = b""
        for key, row in rows:
            if key == POSITION_KEY:
                position = row
            elif key not in _LEFT_BEHIND:
                yield key, row
        try:
            old = msgspec.msgpack.decode(position, type=Position)
        except ValueError:
            raise BadBackup("the backup is malformed: its strong state has no position") from None
        origin = (contents.digest, contents.header.cluster_id, contents.header.taken_ms, old)
        yield keys.RESTORATION, encode(restoration.Restoration(*origin))
        yield POSITION_KEY, encode(restoration.first_position(old))

    ManifestFile(volume).save(Manifest())  # which names the format
    fill_engine(volume.open_engine(engine_name(Promises().engine)), carried_over(), done)
