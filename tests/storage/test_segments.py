"""What recovery makes of a log after a crash, and after damage."""

from random import Random

import pytest

from kvstore.ports import StorageError
from kvstore.storage import manifest
from kvstore.storage.segments import Health, SegmentFiles
from kvstore_chaos.simulator.disk import Disk, PowerCut


def new_disk(seed=0):
    return Disk(Random(seed), now=lambda: 0.0, later=lambda seconds, callback: None)


def reopen(disk):
    files = SegmentFiles(disk.volume("log"), disk.random, segment_bytes=400)
    return files, files.recover()


def written(count):
    disk = new_disk()
    files, _ = reopen(disk)
    files.start(b"note")
    records = [(mark, b"record %d " % mark * 5) for mark in range(1, count + 1)]
    for record in records:
        files.append(*record)
    return disk, files, records


def logs_of(disk):
    return [file for name, file in sorted(disk.volume("log").files.items()) if ".log" in name]


@pytest.mark.parametrize("seed", range(20))
def test_power_cuts_at_any_moment_lose_nothing_synced_and_never_look_like_damage(seed):
    disk = new_disk(seed)
    random, synced, note, trimmed = disk.random, [], b"", 0
    unsure_record = unsure_note = None
    for _ in range(30):
        files, recovery = reopen(disk)
        assert recovery.health is not Health.DAMAGED
        assert recovery.note in (note, unsure_note)
        if recovery.records[-1:] == [unsure_record]:
            synced.append(unsure_record)
        assert [each for each in recovery.records if each[0] > trimmed] == synced[trimmed:]
        note, unsure_record = recovery.note, None

        disk.operations_until_power_cut = random.randint(1, 60)
        try:
            files.start(note)
            while True:
                unsure_record = (len(synced) + 1, random.randbytes(random.choice((1, 90, 900))))
                files.append(*unsure_record)
                synced.append(unsure_record)
                unsure_record = None
                if random.random() < 0.7:
                    files.fill_ahead()
                if random.random() < 0.2:
                    unsure_note = random.randbytes(random.randint(1, 80))
                    files.save_note(unsure_note)
                    note = unsure_note
                if random.random() < 0.2:
                    trimmed = random.randint(trimmed, len(synced))
                    files.trim(trimmed)
        except PowerCut:
            disk.crash(power_lost=True)


def test_every_flipped_bit_is_harmless_or_reported_and_never_read_as_data():
    disk, _, records = written(8)
    outcomes = set()
    for file in disk.volume("log").files.values():
        for offset in range(len(file.cached)):
            file.cached[offset] ^= 1 << offset % 8
            recovery = reopen(disk)[1]
            file.cached[offset] ^= 1 << offset % 8
            assert recovery.note == b"note"
            assert recovery.records == records[: len(recovery.records)]
            assert recovery.records == records or recovery.health is Health.DAMAGED
            outcomes.add(recovery.health)
    assert outcomes == set(Health)


def test_every_truncation_that_loses_a_record_is_damage():
    disk, _, records = written(8)
    for file in logs_of(disk):
        whole = file.cached
        for length in range(len(whole)):
            file.cached = whole[:length]
            recovery = reopen(disk)[1]
            assert recovery.records == records or recovery.health is Health.DAMAGED
        file.cached = whole


def test_the_next_segment_is_filled_in_pieces_before_it_is_needed():
    disk = new_disk()
    volume, zeros = disk.volume("log"), []
    files = SegmentFiles(volume, disk.random, segment_bytes=1 << 20)
    files.recover()
    files.start(b"")
    write = volume.write
    volume.write = lambda name, at, data: (zeros.append(data.count(0)), write(name, at, data))
    for mark in range(1, 300):
        files.append(mark, b"x" * 10_000)
        assert max(zeros) < 100
        if files.fill_due:
            files.fill_ahead()
            assert zeros.pop() < 300_000
    assert len(logs_of(disk)) >= 4 and len(reopen(disk)[1].records) == 299


def test_a_missing_segment_is_damage():
    disk, _, _ = written(8)
    volume = disk.volume("log")
    volume.remove(max(name for name in volume.names() if ".log" in name))
    assert reopen(disk)[1].health is Health.DAMAGED


def test_a_hole_in_the_unsynced_tail_is_torn_and_not_damage():
    disk, files, records = written(2)
    disk.operations_until_power_cut = 2  # at the sync
    with pytest.raises(PowerCut):
        files.append(3, b"x" * 150)
    file = logs_of(disk)[-1]
    offset, data = file.unsynced[-1]
    file.cached[offset + 40 : offset + 80] = bytes(40)
    assert file.cached[offset + 80 :].startswith(data[80:])

    recovery = reopen(disk)[1]
    assert (recovery.records, recovery.health) == (records, Health.TORN)


def test_a_log_without_a_readable_manifest_is_refused():
    disk, _, _ = written(1)
    for name in manifest.COPIES:
        disk.volume("log").files[name].cached[20] ^= 1
    with pytest.raises(StorageError, match="manifest"):
        reopen(disk)


def test_a_newer_format_is_refused_by_number(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "FORMAT_VERSION", 99)
        disk, _, _ = written(1)
    with pytest.raises(StorageError, match="format 99"):
        reopen(disk)
