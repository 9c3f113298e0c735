"""Whether a scan or a backup of the large table did its work. These run after the timing."""

from base64 import b64encode
from pathlib import Path
from typing import BinaryIO

import msgspec

from kvstore.backup.file import BadBackup, verify
from kvstore_bench.growth.large import Large
from kvstore_bench.systems import BenchError

_STRIDE = 100  # even, like the keys that no put has touched


class _Line(msgspec.Struct):
    key: str
    value: str


def check_scan(large: Large, output: BinaryIO, finished: bool) -> None:
    """Closes the output. Line n holds key n, so a sample shows a row lost or repeated before it."""
    count = 0
    with output:
        output.seek(0)
        for line in output:
            if not line.endswith(b"\n"):  # where the scan was killed
                break
            if count % _STRIDE == 0:
                ((key, value),) = large.pairs([count]).items()
                if msgspec.json.decode(line, type=_Line) != _Line(key, b64encode(value).decode()):
                    raise BenchError(f"line {count + 1:,} of the scan is not {key} with its value")
            count += 1
    if not count or (finished and count != large.size):
        raise BenchError(f"the scan gave {count:,} of {large.size:,} rows")


def check_backup(large: Large, path: Path) -> None:
    """Deletes the file."""
    try:
        with path.open("rb") as file:
            count = verify(file).rows.get("strong", 0)
    except BadBackup as error:
        raise BenchError(str(error)) from None
    finally:
        path.unlink(missing_ok=True)
    if count < large.size:
        raise BenchError(f"the backup holds {count:,} rows, and the table alone has {large.size:,}")
