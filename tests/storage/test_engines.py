"""One contract for RocksDB and for the simulator's engine, and the store over both."""

import time
from itertools import islice
from random import Random

import pytest

from kvstore.ports import Damaged
from kvstore.settings import Tuning
from kvstore.storage import rocks
from kvstore.storage.rocks import RocksEngine
from kvstore.storage.store import EVERYTHING, Store
from kvstore_chaos.simulator.disk import Disk


def at_once(job, done):
    job()
    done()


@pytest.fixture(params=["rocksdb", "simulated"])
def engine(request, tmp_path):
    if request.param == "rocksdb":
        engine = RocksEngine(tmp_path, at_once)
    else:
        disk = Disk(Random(0), lambda: 0.0, lambda seconds, callback: callback())
        engine = disk.volume("v").open_engine("e")
    yield engine
    engine.close(lambda: None)


def test_a_scan_shows_the_moment_at_which_it_was_opened(engine):
    engine.write({b"a": b"1", b"b": b"2"})
    rows = engine.scan(*EVERYTHING)
    engine.write({b"a": b"", b"b": b"changed", b"c": b"new"})
    assert list(rows) == [(b"a", b"1"), (b"b", b"2")]


def test_a_dropped_range_includes_its_start_and_the_same_batchs_rows(engine):
    engine.write({b"a": b"1", b"b": b"2"})
    engine.write({b"bb": b"3", b"c": b"4"}, [(b"b", b"c")])
    assert [key for key, _ in engine.scan(*EVERYTHING)] == [b"a", b"c"]


@pytest.mark.parametrize("count", [0, 1, 9, 63])
def test_many_rows_are_read_in_the_order_asked(engine, count):
    engine.write({b"%d" % number: b"row%d" % number for number in range(0, 63, 2)})
    keys = [b"%d" % number for number in Random(count).choices(range(63), k=count)]
    assert engine.get_many(keys) == list(map(engine.get, keys))


def test_reading_ahead_changes_no_answer_and_stops_with_its_reader(engine, monkeypatch):
    keys = [b"%03d" % number for number in range(300)]
    engine.write({b"p" + key: b"stored" for key in keys[::2]})
    store, asked, get_many = Store(engine, Tuning()), [], engine.get_many
    monkeypatch.setattr(engine, "get_many", lambda keys: asked.extend(keys) or get_many(keys))
    store.put(b"p002", b"changed")
    store.delete(b"p004")
    rows = [store.get(b"p" + key) for key in islice(store.reading_ahead(b"p", keys), 70)]
    assert rows == [b"stored", None, b"changed", None, None, None, *[b"stored", None] * 32]
    assert 100 < len(asked) <= 128


def test_the_store_behaves_as_a_sorted_dict(engine):
    random, model = Random(1), {}
    store = Store(engine, Tuning(cache_bytes=3000))

    def some_key():
        return b"k" + bytes(random.choices(b"\0ab\xfe", k=random.randint(0, 3)))

    for _ in range(4000):
        key, choice = some_key(), random.random()
        if choice < 0.3:
            write = store.put if key in model else store.insert
            model[key] = random.randbytes(random.randint(1, 9))
            write(key, model[key])
        elif choice < 0.45:
            model.pop(key, None)
            store.delete(key)
        elif choice < 0.5:
            store.commit(b"position")
        elif choice < 0.6:
            high, reverse = some_key(), random.random() < 0.5
            expected = sorted(
                (pair for pair in model.items() if key <= pair[0] < high), reverse=reverse
            )
            assert list(store.scan(key, high, reverse)) == expected
        else:
            assert store.get(key) == model.get(key)


def test_a_row_that_came_and_went_between_commits_never_reaches_the_engine(engine, monkeypatch):
    store, written = Store(engine, Tuning(cache_bytes=2)), []
    monkeypatch.setattr(engine, "write", lambda rows, dropped: written.extend(rows))
    for key in (b"gone", b"kept"):
        store.insert(key, b"v")
    store.get(b"other")  # turns the cache over
    store.delete(b"gone")
    assert (store.get(b"gone"), store.get(b"kept")) == (None, b"v")
    store.commit(b"1")
    store.delete(b"kept")
    store.commit(b"2")
    assert written == [b"kept", b"@", b"kept", b"@"]


def test_changes_reach_the_engine_only_with_their_position(engine):
    store = Store(engine, Tuning(write_back_rows=1))
    store.put(b"k", b"v")
    assert list(store.scan(b"k", b"l")) == [(b"k", b"v")]
    assert (engine.get(b"k"), store.position()) == (None, None)
    store.commit(b"7")
    assert (engine.get(b"k"), store.position()) == (b"v", b"7")


@pytest.mark.parametrize("how", ["scan", "get", "get_many"])
def test_a_flipped_bit_in_rocksdb_is_an_error_and_is_remembered(tmp_path, how):
    random = Random(0)
    rows = {b"%06d" % number: random.randbytes(100) for number in range(5000)}
    engine = RocksEngine(tmp_path, at_once)
    engine.write(rows)
    engine.flush(lambda: None)
    engine.close(lambda: None)
    (path,) = tmp_path.glob("*.sst")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)

    engine = RocksEngine(tmp_path, at_once)
    with pytest.raises(Damaged):
        if how == "get_many":
            engine.get_many(list(rows))
        else:
            list(engine.scan(*EVERYTHING) if how == "scan" else map(engine.get, rows))
    engine.close(lambda: None)
    with pytest.raises(Damaged):
        RocksEngine(tmp_path, at_once)


@pytest.mark.parametrize(
    ("sound", "damaged"),
    [
        ("table_factory=BlockBasedTable", "table_factory=BlockBasedTablg"),
        ("[TableOptions/BlockBasedTable", "[TableOptions/BlockBasedTablg"),
        ("max_write_buffer_number=4", "max_write_buffer_number=5"),
    ],
)
def test_rocksdb_takes_no_setting_from_its_unchecksummed_options_file(tmp_path, sound, damaged):
    def reopen():
        engine = RocksEngine(tmp_path, at_once)
        engine.close(lambda: None)
        return max(tmp_path.glob("OPTIONS-*"))

    path = reopen()
    settings = path.read_text()
    assert sound in settings
    path.write_text(settings.replace(sound, damaged))
    assert reopen().read_text() == settings


def test_a_long_run_of_deletions_is_compacted_away_unasked(tmp_path):
    engine, keys = RocksEngine(tmp_path, at_once), [b"%06d" % each for each in range(60_000)]
    for row in (b"row", b""):
        engine.write(dict.fromkeys(keys, row))
        engine.flush(lambda: None)
    deadline = time.monotonic() + 20
    while any(file["num_deletions"] for file in engine._db.live_files()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    engine.close(lambda: None)


def test_the_rows_that_fence_off_tombstones_are_never_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(rocks, "_SLOW_STEP_SECONDS", -1)
    engine = RocksEngine(tmp_path, at_once)
    test_the_store_behaves_as_a_sorted_dict(engine)
    assert b"" in list(engine._db.values())
    engine.close(lambda: None)
