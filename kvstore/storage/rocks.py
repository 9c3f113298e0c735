"""The engine, on RocksDB. It runs without its own write-ahead log: ours makes it durable."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter
from typing import Any

import rocksdict

from kvstore.ports import Callback, Damaged, KeyRange, StorageError
from kvstore_client.limits import KIB, MIB

_SLOW_STEP_SECONDS = 0.001
_DAMAGE_MARKER = "DAMAGED"
_SIGNS_OF_DAMAGE = ("Corruption", "No such file or directory")
_READERS = 8

_readers = ThreadPoolExecutor(_READERS - 1, "engine reader")


def _options() -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_bloom_filter(10, False)
    table.set_block_cache(rocksdict.Cache(32 * MIB))
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_level_compaction_dynamic_level_bytes(True)
    options.set_write_buffer_size(32 * MIB)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    # Every flush spans the whole key range, so it rewrites all of the level below: keep that small.
    options.set_max_bytes_for_level_base(32 * MIB)
    options.set_target_file_size_base(16 * MIB)
    # Larger files further down, so that tens of gigabytes fit in those that are kept open: a read
    # that has to open a file first loads its whole filter and index.
    options.set_target_file_size_multiplier(2)
    options.set_max_write_buffer_number(4)
    # A write stall would hold the GIL, and with it the heartbeats.
    options.set_level_zero_slowdown_writes_trigger(64)
    options.set_level_zero_stop_writes_trigger(128)
    # One step of a scan crosses a whole run of deleted rows and cannot be interrupted, so a file
    # with 50,000 deletions among 100,000 neighbours is compacted at once.
    options.add_compact_on_deletion_collector_factory(100_000, 50_000, 0.0)
    # Large values stay out of compactions.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(16 * KIB)
    options.set_enable_blob_gc(True)
    options.set_bytes_per_sync(1 * MIB)
    # A backlog of messages is read a row at a time but in order, which the kernel can foresee.
    options.set_advise_random_on_open(False)
    # Or the end of a long scan would delete, there and then, every file that it had outlived.
    options.set_avoid_unnecessary_blocking_io(True)
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(4 * MIB)
    return options


class RocksEngine:
    def __init__(self, path: Path, in_background: Callable[[Callback, Callback], None]) -> None:
        self._path = path
        self._in_background = in_background
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[assignment,method-assign]
        if (path / _DAMAGE_MARKER).exists():
            raise Damaged(f"{path} is damaged: {(path / _DAMAGE_MARKER).read_text()}")
        options = _options()
        try:
            # Unless the family is named, rocksdict takes its settings from the OPTIONS file,
            # which has no checksum, and gives it a small cache in place of ours.
            self._db: Any = rocksdict.Rdict(str(path), options, {"default": options})
        except Exception as error:  # rocksdict raises nothing more specific
            raise self._failure(error) from None

    def get(self, key: bytes) -> bytes | None:
        try:
            row: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._failure(error) from None
        return row or None

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        # RocksDB reads a list one block at a time, but rocksdict lets go of the GIL for a list.
        each = -(-len(keys) // _READERS) or 1
        own, *shares = [list(keys[at : at + each]) for at in range(0, len(keys) or 1, each)]
        others = [_readers.submit(self._db.get, share) for share in shares]
        try:
            rows = self._db.get(own)
            for other in others:
                rows += other.result()
        except Exception as error:
            raise self._failure(error) from None
        return [row or None for row in rows]

    def write(self, rows: Mapping[bytes, bytes], dropped: Sequence[KeyRange] = ()) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        # The memtable takes keys in order faster than sorting them costs.
        for key in sorted(rows):
            if row := rows[key]:
                batch[key] = row
            else:
                del batch[key]
        for low, high in dropped:
            batch.delete_range(low, high)
        try:
            self._db.write(batch, self._unlogged)
        except Exception as error:
            raise self._failure(error) from None

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[tuple[bytes, bytes]]:
        # Opened here and not in the generator, because opening fixes the moment that it sees.
        return self._walk(self._db.iter(), low, high, reverse)

    def _walk(
        self, cursor: Any, low: bytes, high: bytes, reverse: bool
    ) -> Iterator[tuple[bytes, bytes]]:
        began = perf_counter()
        if reverse:
            cursor.seek_for_prev(high)
            if cursor.valid() and cursor.key() == high:
                cursor.prev()
        else:
            cursor.seek(low)
        step = cursor.prev if reverse else cursor.next
        while cursor.valid() and low <= (key := cursor.key()) < high:
            if row := cursor.value():
                yield key, row
            if reverse and key == low:
                return
            began = perf_counter()
            step()
        try:
            cursor.status()  # a damaged block ends the walk early, and only this tells
            if perf_counter() - began > _SLOW_STEP_SECONDS:
                self._fence(low if reverse else high)
        except Exception as error:
            raise self._failure(error) from None

    def _fence(self, key: bytes) -> None:
        """An empty row, which readers never see, stops the next walk from leaving its range.

        Without one it steps over every tombstone out there. RocksDB's own bounds would do this,
        but rocksdict frees them while the iterator still points at them.
        """
        if key and self._db.get(key) is None:
            self._db.put(key, b"", self._unlogged)

    def flush(self, done: Callback) -> None:
        def job() -> None:
            try:
                self._db.flush()
            except Exception as error:
                raise self._failure(error) from None

        self._in_background(job, done)

    def compact(self, ranges: Sequence[KeyRange], done: Callback) -> None:
        def job() -> None:
            try:
                for low, high in ranges:
                    self._db.compact_range(low, high)
            except Exception as error:
                raise self._failure(error) from None

        self._in_background(job, done)

    def scratch_bytes(self) -> int:
        # One compaction may rewrite the oldest quarter of the blob files before it frees any.
        return int(self._db.property_int_value("rocksdb.total-blob-file-size")) // 4

    def close(self, done: Callback) -> None:
        def job() -> None:
            # Closing reports old errors again, and whoever closes has no more use for the data.
            with contextlib.suppress(Exception):
                self._db.close()

        self._in_background(job, done)

    def condemn(self, reason: str) -> Damaged:
        # Opening does not read every block, so the next start has to be told.
        (self._path / _DAMAGE_MARKER).write_text(reason)
        return Damaged(f"{self._path} is damaged: {reason}")

    def _failure(self, error: Exception) -> StorageError:
        if not any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
            return StorageError(f"the engine at {self._path} failed: {error}")
        return self.condemn(str(error))
