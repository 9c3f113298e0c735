import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.history import HistoryError
from tests.checkers.histories import script


@pytest.mark.parametrize(("count", "status"), [(1, "unknown"), (2, "invalid")])
def test_an_unread_key_hides_no_violation_on_another(count, status):
    history = f"""0 did incr 1 key="unread"
                  0 did incr 1 key="read"
                  0 did final-read {count} key="read" """
    assert check(script(history), "mergeable").status == status


@pytest.mark.parametrize(
    ("update", "final"),
    [('incr "a"', "1"), ("incr 1", '"a"'), ("add 1", "1"), ("resolve 1", "[1]")],
)
def test_a_malformed_mergeable_value_is_an_error(update, final):
    with pytest.raises(HistoryError):
        check(script(f"0 did {update}\n0 did final-read {final}"), "mergeable")


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ('read {"group":[1]}', "valid"),
        ('read {"group":[]}', "invalid"),
        ("read {}", "unknown"),
        ("deliver 1", "unknown"),
        ("deliver 2", "invalid"),
    ],
)
def test_messages_are_valid_only_once_some_group_was_read(last, status):
    assert check(script(f"0 did publish 1\n0 did {last}"), "messages").status == status
