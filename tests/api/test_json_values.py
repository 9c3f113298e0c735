import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from kvstore.api.json_values import from_json, to_json
from kvstore_client import Invalid


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"é": [1, 2.5, None, True]}, '{"é":[1,2.5,null,true]}'),
        (b"\xff\x00", '"/wA="'),
        (Decimal("1.10"), '"1.10"'),
        (UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
        (date(2024, 2, 29), '"2024-02-29"'),
        (datetime(2024, 2, 29, 1, 2, 3), '"2024-02-29T01:02:03"'),
        (datetime(2024, 2, 29, 1, 2, 3, 4, UTC), '"2024-02-29T01:02:03.000004Z"'),
        ([float("nan"), float("inf"), float("-inf")], '["NaN","Infinity","-Infinity"]'),
        ({2: 0, 1.5: 0, b"a": 0}, '{"2":0,"1.5":0,"YQ==":0}'),
        ({None: 0, True: 0}, '{"null":0,"true":0}'),
        ({float("-inf"): 0}, '{"-Infinity":0}'),
        ({1: "a", "1": "b", None: "c", "null": "d"}, '{"1":"a","1":"b","null":"c","null":"d"}'),
    ],
)
def test_each_type_has_its_stated_form(value, text):
    assert to_json(value).decode() == text


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b"{'a': 1}", "not valid JSON"),
        (b'"\xff"', "not valid JSON"),
        (b"NaN", "not a JSON number"),
        (b"1e999", "range"),
        (b"1e-999", "range"),
        pytest.param(b"9" * 5000, "64 bits", id="thousands of digits"),
        (b'[{"a": 1, "a": 2}]', "'a' more than once"),
        pytest.param(b"[" * 100_000, "nesting limit", id="deep"),
    ],
)
def test_what_would_be_lost_is_refused(data, cause):
    with pytest.raises(Invalid, match=cause):
        from_json(data)


def test_a_saved_file_reads_like_clean_text():
    assert from_json(b'\xef\xbb\xbf{"a": 0.0e5}\r\n\r\n') == from_json('\ufeff{"a":0}') == {"a": 0}


def test_a_large_integer_is_never_rounded():
    assert from_json(str(2**70 + 1)) == 2**70 + 1


def test_json_values_come_back_unchanged():
    rng = random.Random(1)

    def value(depth):
        if depth and rng.random() < 0.6:
            items = [value(depth - 1) for _ in range(rng.randrange(4))]
            return rng.choice([items, {f"k{n}": item for n, item in enumerate(items)}])
        number = rng.random() * 10.0 ** rng.randint(-300, 300)
        return rng.choice([None, True, number, rng.getrandbits(64), chr(rng.randrange(0xD800))])

    for _ in range(500):
        original = value(4)
        assert from_json(to_json(original)) == json.loads(to_json(original)) == original
