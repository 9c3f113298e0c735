import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.history import HistoryError, Recorder
from tests.checkers.histories import script


def judged(outcome, *reads):
    """One write with a TTL of 2 s at time 0, then reads of (time, f, found)."""
    now = 0
    recorder = Recorder(lambda: int(now * 1e9))
    recorder.invoke(0, "write", 2, key="k")
    getattr(recorder, outcome)(0)
    for now, f, found in reads:  # noqa: B007 - the recorder's clock reads it
        recorder.invoke(1, f, key="k")
        recorder.ok(1, 2 if found else None)
    return [violation.name for violation in check(recorder.history(), "expiry").violations]


@pytest.mark.parametrize(
    ("outcome", "reads", "violations"),
    [
        ("ok", [(1, "read", True), (2.5, "read", True), (3, "read", False)], []),
        ("ok", [(1.9, "read", False)], ["expired-early"]),
        ("ok", [(3, "read", False), (4, "read", True)], ["resurrection"]),
        ("ok", [(60, "final-read", True)], ["never-expired"]),
        ("fail", [(1, "read", False)], []),
        ("fail", [(1, "read", True)], ["never-written"]),
        ("info", [(0.5, "read", False), (1, "read", True)], []),
        ("info", [(0.5, "read", True), (1, "read", False)], ["expired-early"]),
    ],
)
def test_a_key_lives_for_at_least_its_ttl_and_then_goes(outcome, reads, violations):
    assert judged(outcome, *reads) == violations


@pytest.mark.parametrize(
    ("lines", "cause"),
    [("0 did write 9", "only once"), ("0 invoke read\n0 ok read time=null", "with a time")],
)
def test_a_history_that_cannot_be_judged_is_an_error(lines, cause):
    with pytest.raises(HistoryError, match=cause):
        check(script(f"0 did write 2\n{lines}"), "expiry")
