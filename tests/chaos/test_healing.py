import pytest

from kvstore.launcher.processes import holds_within
from kvstore_chaos.real.trial import difference_in_status


@pytest.mark.parametrize(
    ("mode", "field", "value", "cause"),
    [
        ("strong", "applied", -1, "differ"),
        ("strong", "revision", -1, "differ"),
        ("strong", "log", "torn", "refilled its strong"),
        ("eventual", "vector", {"a": 1}, "differ"),
        ("eventual", "complete", False, "refilled its eventual"),
    ],
)
def test_a_replica_that_is_not_like_the_others_is_named(admin, mode, field, value, cause):
    # A new node is not whole until it has heard from its peers.
    assert holds_within(60, lambda: difference_in_status(["a"], {"a": admin.status()}) is None)
    status = admin.status()
    assert difference_in_status(["a", "b"], {"a": status, "b": status}) is None
    assert difference_in_status(["a", "b"], {"a": status}) == "b does not answer."
    assert field in status["modes"][mode]
    other = {"modes": status["modes"] | {mode: status["modes"][mode] | {field: value}}}
    assert cause in difference_in_status(["a", "b"], {"a": status, "b": other})
