import shutil
from random import Random

import pytest

from kvstore.ports import Damaged
from kvstore.runtime.disk import DiskVolume
from kvstore.storage.manifest import COPIES, intact_part
from kvstore.storage.rocks import RocksEngine
from kvstore.storage.segments import SegmentFiles
from kvstore_chaos.real.damage import damage, scrub


def at_once(job, done):
    job()


@pytest.fixture
async def volume(tmp_path):
    path, random = tmp_path / "sound", Random(0)
    files = SegmentFiles(DiskVolume(path, print), random, 65_536)
    files.recover()
    files.start(b"a note that is long at first")
    files.append(1, b"record")
    files.save_note(b"")
    engine = RocksEngine(path / "engine", at_once)
    engine.write({b"%04d" % number: random.randbytes(100) for number in range(1000)})
    engine.flush(print)
    engine.close(print)
    return path


@pytest.mark.parametrize("harm", ["tear", "truncate", "flip"])
async def test_harm_reaches_used_bytes_of_every_kind_of_file(volume, tmp_path, harm):
    kinds = set()
    for seed in range(25):
        copy = shutil.copytree(volume, tmp_path / str(seed))
        path = damage([copy], harm, Random(seed))
        before, after = (volume / path.relative_to(copy)).read_bytes(), path.read_bytes()
        used = len(before.rstrip(b"\0") if path.suffix == ".log" else before)
        assert after[:used] != before[:used]
        if path.name in COPIES:
            assert not intact_part(after)
        kinds.add(path.suffix or path.name.partition("-")[0])
    assert kinds > {".log", "manifest", ".sst"}


async def test_the_only_good_manifest_is_spared(volume, tmp_path):
    (volume / COPIES[0]).write_bytes(b"torn")
    for seed in range(25):
        copy = shutil.copytree(volume, tmp_path / str(seed))
        assert damage([copy], "flip", Random(seed)).name not in COPIES


async def test_a_scrub_makes_hidden_damage_known_at_the_next_start(volume):
    (path,) = volume.glob("engine/*.sst")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    RocksEngine(path.parent, at_once).close(print)
    scrub(path.parent)
    with pytest.raises(Damaged):
        RocksEngine(path.parent, at_once)
