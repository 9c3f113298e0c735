"""Bank, counter and set."""

import itertools
import random
from functools import partial

import pytest

from kvstore_chaos.checkers import check
from tests.checkers.histories import concurrent_run, script

OPENING = '0 did read {"a":7,"b":3}\n1 did transfer {"from":"a","to":"b","amount":1}\n'


def found(text, model, **options):
    return [violation.name for violation in check(script(text), model, **options).violations]


@pytest.mark.parametrize(
    ("balances", "names"),
    [
        ('{"a":6,"b":4}', []),
        ("[6,4]", []),
        ('{"a":6,"b":3}', ["wrong-total"]),
        ('{"a":11,"b":-1}', ["negative-balance"]),
        ('{"a":10,"b":null}', ["missing-balance"]),
    ],
)
def test_a_bank_keeps_the_total_of_its_first_read(balances, names):
    assert found(f"{OPENING}0 did read {balances}", "bank") == names


def test_a_bank_can_be_told_its_total():
    assert found(OPENING, "bank", total=100) == ["wrong-total"]


@pytest.mark.parametrize(("model", "text"), [("bank", "0 did transfer"), ("set", "0 did add 1")])
def test_without_a_read_nothing_is_known(model, text):
    assert check(script(text), model).status == "unknown"


@pytest.mark.parametrize(
    ("elements", "names"),
    [
        ("[1]", []),
        ("[1,2,4]", []),
        ("[2]", ["lost-element"]),
        ("[1,3]", ["unexpected-element"]),
        ("[9]", ["lost-element", "unexpected-element"]),
    ],
)
def test_a_set_holds_what_was_acknowledged_and_nothing_stray(elements, names):
    story = f"""
        0 did add 1
        0 invoke add 2
        0 info add
        0 invoke add 3
        0 fail add
        1 invoke read
        0 did add 4
        1 ok read {elements}
    """
    assert found(story, "set") == names


def within_bounds(read, operations):
    adds = [op for op in operations if op.f == "add" and op.outcome != "fail"]
    certain = sum(add.value for add in adds if add.end < read.start)
    optional = [(0, add.value) for add in adds if add.end > read.start and add.start < read.end]
    sums = [certain + sum(choice) for choice in itertools.product(*optional)]
    return min(sums) <= read.result <= max(sums)


def test_a_counter_that_was_never_read_is_unknown():
    assert check(script("0 did add 1"), "counter").status == "unknown"


def test_counter_bounds_agree_with_every_choice_of_adds():
    def apply(count, f, amount):
        if f == "read":
            return count, count
        return None if amount == 5 else (count + amount, amount)

    invalid = 0
    for seed in range(500):
        rng = random.Random(seed)
        calls = [("read", None)] * 4 + [("add", amount) for amount in (-2, -1, 1, 3, 5)]
        history = concurrent_run(rng, 12, 0, partial(rng.choice, calls), apply, lie=0.5)
        reads = [op for op in history.operations if op.f == "read" and op.outcome == "ok"]
        expected = all(within_bounds(read, history.operations) for read in reads)
        status = "unknown" if not reads else "valid" if expected else "invalid"
        assert check(history, "counter").status == status, f"seed {seed}"
        invalid += not expected
    assert 50 < invalid < 450
