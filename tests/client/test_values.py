import collections
import enum
from datetime import UTC, date, datetime
from decimal import Decimal

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_client import Invalid
from kvstore_client.limits import MAX_NESTING
from kvstore_client.values import decode_value, encode_value

SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC])).map(lambda when: when.replace(fold=0)),
)
VALUES = st.recursive(
    SCALARS, lambda parts: st.lists(parts) | st.dictionaries(SCALARS, parts), max_leaves=10
)
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def nested(depth, leaf):
    return leaf if depth == 0 else [nested(depth - 1, leaf)]


def containing_itself(times):
    cycle = []
    cycle += [cycle] * times
    return cycle


@quick
@given(VALUES)
def test_values_read_back_with_their_types(value):
    assert repr(decode_value(encode_value(value))) == repr(value)


@quick
@given(st.binary(max_size=12))
def test_stray_bytes_are_a_value_or_invalid(stored):
    try:
        value = decode_value(stored)
    except Invalid as error:
        assert "not a value" in str(error)
    else:
        assert repr(decode_value(encode_value(value))) == repr(value)


def test_subclasses_read_back_as_their_equal_base():
    class Money(Decimal):
        def __str__(self):
            return "a fortune"

    class Day(date):
        def isoformat(self):
            return "someday"

    color, level = enum.Enum("Color", {"RED": "red"}, type=str), enum.IntEnum("Level", "LOW")
    value = [Money("1.50"), Day(2020, 1, 2), color.RED, level.LOW, bytearray(b"x")]
    value += [collections.OrderedDict(a=1), collections.Counter("aa"), datetime(2020, 1, 2)]
    assert decode_value(encode_value(value)) == value
    assert decode_value(encode_value((1, (2,)))) == [1, [2]]


@pytest.mark.parametrize("leaf", [1, Decimal(1)])
def test_nesting_is_allowed_exactly_up_to_its_limit(leaf):
    assert decode_value(encode_value(nested(MAX_NESTING, leaf))) == nested(MAX_NESTING, leaf)
    with pytest.raises(Invalid, match="nesting limit is 64"):
        encode_value(nested(MAX_NESTING + 1, leaf))


@pytest.mark.parametrize(
    ("cause", "make"),
    [
        ("set is not a value type", lambda: [{1}]),
        ("64 bits", lambda: 2**64),
        ("64 bits", lambda: {"n": -(2**63) - 1}),
        ("surrogate", lambda: "\ud800"),
        ("dict key", lambda: {(1, 2): 3}),
        ("ExtType", lambda: [msgpack.ExtType(9, b"")]),
        ("contains itself", lambda: containing_itself(1)),
        ("contains itself", lambda: containing_itself(2000)),
        ("at least", lambda: [{"k" * 100_000: 1}] * 100),
        ("at least", lambda: [bytearray(100_000)] * 100),
        ("at least", lambda: [Decimal("1" * 100_000)] * 100),
    ],
)
def test_what_could_not_be_read_back_is_refused_with_its_cause(cause, make):
    with pytest.raises(Invalid, match=cause):
        encode_value(make())
