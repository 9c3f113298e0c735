import os

from kvstore.launcher import files


def test_a_large_file_is_synced_as_it_grows(tmp_path, monkeypatch):
    sizes, path = [], tmp_path / "file"
    monkeypatch.setattr(files, "_SYNC_EVERY_BYTES", 100_000)
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    with files.replacing(path, durable=False) as file:
        for _ in range(7):
            file.write(bytes(50_000))
    assert sizes == [100_000, 200_000, 300_000] and path.read_bytes() == bytes(350_000)
