import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.history import Recorder

WHOLE = {
    "orders": {"o1": "complete"},
    "opening": {"stock": {"tea": 5}},
    "ledgers": {"stock": {"tea": 3, "used/o1": 2}},
    "couriers": {"o1": True},
    "unfinished": [],
    "traced": ["o1"],
}


def violations(placed="ok", told="complete", **changes):
    recorder = Recorder(lambda: 0)
    recorder.invoke(0, "place", {"way": "saga", "needs": {"stock": ["tea", 2]}}, key="o1")
    getattr(recorder, placed)(0)
    for f, key, result in (("outcome", "o1", told), ("read", None, WHOLE | changes)):
        recorder.invoke(0, f, key=key)
        recorder.ok(0, result)
    return {found.name for found in check(recorder.history(), "shop").violations}


@pytest.mark.parametrize(
    ("changes", "found"),
    [
        ({}, set()),
        ({"placed": "info", "traced": []}, set()),
        ({"placed": "fail"}, {"refused-order-ran"}),
        ({"told": "cancelled"}, {"decision-reversed"}),
        ({"traced": []}, {"lost-order"}),
        ({"unfinished": ["shop.o2"]}, {"stuck"}),
        ({"orders": {"o1": "pending"}, "told": None}, {"stuck"}),
        ({"orders": {"o1": "cancelled"}, "told": None}, {"half-done"}),
        ({"couriers": {}}, {"half-done"}),
        ({"ledgers": {"stock": {"tea": 3, "held/o1": 2}}}, {"half-done"}),
        ({"ledgers": {"stock": {"tea": 5, "used/o1": 2}}}, {"wrong-total"}),
        ({"ledgers": {"stock": {"tea": -1, "used/o1": 2, "used/o2": 4}}}, {"overdrawn"}),
    ],
)
def test_each_wrong_ending_is_named(changes, found):
    assert violations(**changes) == found
