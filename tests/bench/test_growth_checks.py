import io
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from kvstore.api.json_values import to_json
from kvstore.backup.file import Header, Part, Writer
from kvstore.protocol import encode
from kvstore_bench.growth.checks import check_backup, check_scan
from kvstore_bench.systems import BenchError

LARGE = SimpleNamespace(size=250, pairs=lambda numbers: {f"k{n}": b"%d" % n for n in numbers})
LINES = [
    to_json({"key": key, "value": value, "revision": 1}) + b"\n"
    for key, value in LARGE.pairs(range(LARGE.size)).items()
]


def refused(cause):
    return pytest.raises(BenchError, match=cause) if cause else nullcontext()


@pytest.mark.parametrize(
    ("lines", "finished", "cause"),
    [
        (LINES, True, None),
        ([*LINES[:100], LINES[100][:9]], False, None),
        ([], False, "gave 0 of 250"),
        (LINES[:-1], True, "gave 249 of 250"),
        (LINES[:7] + LINES[8:], False, "line 101 .* not k100"),
        (LINES[::-1], True, "line 1 .* not k0"),
        ([b'{"key": "k0", "value": "MQ=="}\n'], False, "not k0 with its value"),
    ],
)
def test_a_scan_must_give_the_rows_in_order_as_far_as_it_got(lines, finished, cause):
    with refused(cause):
        check_scan(LARGE, io.BytesIO(b"".join(lines)), finished)


@pytest.mark.parametrize(
    ("rows", "whole", "cause"),
    [(250, True, None), (249, True, "holds 249 rows"), (250, False, "truncated")],
)
def test_a_backup_must_be_whole_and_hold_enough_rows(tmp_path, rows, whole, cause):
    path = tmp_path / "backup"
    with path.open("wb") as file:
        writer = Writer(file)
        writer.add(encode(Header("cluster", "n1", 0, 1, 1, 1, ["strong"])))
        writer.add(encode(Part("strong", [(b"key", b"row")] * rows)))
        if whole:
            writer.finish()
    with refused(cause):
        check_backup(LARGE, path)
    assert not path.exists()
