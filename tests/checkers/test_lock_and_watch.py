import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.history import HistoryError, Recorder
from tests.checkers.histories import script


def violations(model, *operations):
    """Each operation is (f, value, revision), one after another."""
    recorder = Recorder()
    for f, value, revision in operations:
        recorder.invoke(0, f, value)
        recorder.ok(0, value, revision=revision)
    return [violation.name for violation in check(recorder.history(), model).violations]


@pytest.mark.parametrize(
    ("operations", "found"),
    [
        ([("acquire", 1, None), ("write", 1, 7), ("acquire", 2, None), ("write", 2, 8)], []),
        ([("acquire", 2, None), ("acquire", 1, None)], ["token-regressed"]),
        ([("write", 2, 7), ("write", 1, 8)], ["stale-fence"]),
        ([("release", [1, 0, 2], None), ("release", [2, 2, 3], None)], []),
        ([("release", [1, 0, 2], None), ("release", [2, 1.9, 3], None)], ["two-holders"]),
    ],
)
def test_a_lock(operations, found):
    assert violations("lock", *operations) == found


def found_in(model, text):
    return [violation.name for violation in check(script(text), model).violations]


def test_a_slow_acquire_does_not_hide_that_tokens_went_back_around_it():
    history = """0 invoke acquire
                 1 did acquire 3
                 1 did acquire 1
                 0 ok acquire 2"""
    assert found_in("lock", history) == ["token-regressed"]


@pytest.mark.parametrize("outcome", ["fail", "info"])
def test_a_hold_counts_though_its_release_did_not_succeed(outcome):
    history = f"""0 invoke release [1,0,2]
                  0 {outcome} release
                  1 did release [2,1,3]"""
    assert found_in("lock", history) == ["two-holders"]


@pytest.mark.parametrize(("value", "found"), [("null", []), ("1", ["invented-event"])])
def test_only_a_delete_in_doubt_explains_a_delete_event(value, found):
    history = f"""0 invoke write {{"a":{value}}}
                  1 did poll {{"prefix":"","after":4,"through":9,"events":[[5,"a",null]]}}"""
    assert found_in("watch", history) == found


FIRST, SECOND, DELETE = [[5, "a", 1], [5, "b", 1]], [[6, "a", 2]], [[7, "b", None]]


@pytest.mark.parametrize(
    ("events", "found"),
    [
        (FIRST + SECOND + DELETE, []),
        (FIRST + SECOND, ["gap"]),
        (SECOND + FIRST + DELETE, ["out-of-order"]),
        (FIRST[:1] + SECOND + DELETE, ["torn-transaction"]),
        (FIRST + SECOND + DELETE + [[8, "a", 2]], ["repeated-event"]),
        (FIRST + SECOND + DELETE + [[8, "a", None]], ["invented-event"]),
    ],
)
def test_a_watch(events, found):
    writes = [("write", {"a": 1, "b": 1}, 5), ("write", {"a": 2}, 6), ("write", {"b": None}, 7)]
    poll = {"prefix": "", "after": 4, "through": 9, "events": events}
    assert violations("watch", *writes, ("poll", poll, None)) == found


@pytest.mark.parametrize(("model", "f"), [("lock", "release"), ("watch", "poll")])
def test_a_malformed_operation_is_an_error(model, f):
    with pytest.raises(HistoryError):
        violations(model, (f, "tea", None))
