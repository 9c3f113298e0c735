"""Restoring into real directories. Nothing is created until the whole file has been checked."""

import asyncio
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kvstore.backup.file import Contents, Reader
from kvstore.backup.restoring import require_restorable, restore
from kvstore.backup.volumes import Volumes
from kvstore.launcher.files import sync_path
from kvstore.launcher.seed import SEED
from kvstore.node import STRONG_VOLUME
from kvstore.replication.registry import installed_modes
from kvstore.runtime.config import NodeConfig
from kvstore.runtime.disk import IDENTITY_FILE, claim_data_directory
from kvstore_client.errors import Invalid

_UNFINISHED = ".restoring"
_NO_DATA = (_UNFINISHED, "lost+found", IDENTITY_FILE)


def require_empty(directory: Path) -> None:
    if directory.exists() and any(each.name not in _NO_DATA for each in directory.iterdir()):
        raise Invalid(
            f"{directory} is not empty, and a restore overwrites nothing: "
            "move it aside, or choose another"
        )


def restore_local_cluster(file: BinaryIO, contents: Contents, directory: Path) -> None:
    """`kvstore up` then chooses the nodes and the ports, and gives each node a copy."""
    require_restorable(contents, installed_modes(), _now_ms())
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _restored(file, contents, directory) as volumes:
        volumes.rename(directory / SEED)


def restore_node(file: BinaryIO, contents: Contents, config: NodeConfig) -> None:
    require_restorable(contents, installed_modes(), _now_ms())
    if config.cluster_id == contents.header.cluster_id:
        raise Invalid(
            f"this config is of the cluster that was backed up, {config.cluster_id}, whose nodes "
            "could still join the restored one: make new configs with `kvstore init`"
        )
    directory = Path(config.data)
    claim_data_directory(directory, config.cluster_id, config.id)
    # The directory may be a mount point, so it cannot be renamed into place.
    with _restored(file, contents, directory) as volumes:
        # Without its strong state a node counts as not restored, so that goes last.
        for volume in sorted(volumes.iterdir(), key=lambda each: each.name == STRONG_VOLUME):
            sync_path(directory)
            volume.rename(directory / volume.name)


@contextmanager
def _restored(file: BinaryIO, contents: Contents, directory: Path) -> Iterator[Path]:
    async def write() -> None:
        async with Volumes(scratch) as volumes:
            await restore(Reader(file), contents, volumes.open, installed_modes(), _now_ms())

    require_empty(directory)
    scratch = directory / _UNFINISHED
    shutil.rmtree(scratch, ignore_errors=True)  # what a restore that was killed left
    try:
        asyncio.run(write())
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    sync_path(directory)


def _now_ms() -> int:
    return int(time.time() * 1000)
