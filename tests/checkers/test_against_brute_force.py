"""On seeded random histories, every checker agrees with trying all orders."""

import itertools
import random
from collections import Counter

import pytest

from kvstore_chaos.checkers import Limits, check
from kvstore_chaos.checkers.linearizability import search, window
from kvstore_chaos.checkers.models.kv import KeyValue
from kvstore_chaos.checkers.models.multi_register import MultiRegister
from kvstore_chaos.checkers.models.mutex import Mutex
from kvstore_chaos.checkers.models.register import Register
from tests.checkers.histories import concurrent_run, script, some_order_exists

SEEDS = 1200


def register(state, f, value):
    if f == "read":
        return state, state
    if f == "cas":
        return (value[1], value) if state == value[0] else None
    return value, value


def repeating_values(rng):
    def invent():
        old, new = rng.choice([None, 0, 1, 2]), rng.randrange(3)
        return rng.choice(
            [("read", None)] * 3 + [("write", new), ("cas", [old, new])] * 2 + [("delete", None)]
        )

    return invent


def unique_values(rng):
    values = itertools.count(1)

    def invent():
        f = rng.choice(["read", "write", "cas", "cas"])
        if f == "read":
            return f, None
        new = next(values)
        return f, new if f == "write" else [new - rng.choice([-1, 1, 1, 1, 2, 3]) or None, new]

    return invent


def strings(state, f, value):
    if f == "get":
        return state, state
    return value if f == "put" else state + value, value


def string_calls(rng):
    def invent():
        f = rng.choice(["get", "get", "put", "append", "append"])
        return f, None if f == "get" else rng.choice(["a", "b", "c", "ab", ""])

    return invent


def mutex(held, f, value):
    return None if held == (f == "acquire") else (not held, None)


def mutex_calls(rng):
    return lambda: (rng.choice(["acquire", "release"]), None)


def transact(state, f, steps):
    values, results = list(state), []
    for kind, key, value in steps:
        if kind != "r":
            values[key] = (*values[key], value) if kind == "append" else value
        results.append([kind, key, values[key] if kind == "r" else value])
    return tuple(values), results


def register_transactions(rng):
    def step():
        key = rng.choice([0, 0, 1, 1, 2])
        return rng.choice([["r", key, None], ["w", key, rng.randrange(2)]])

    return lambda: ("txn", [step() for _ in range(rng.randint(1, 2))])


def list_transactions(rng):
    values = itertools.count(1)

    def step():
        key = rng.randrange(3)
        return rng.choice([["r", key, None], ["append", key, next(values)]])

    return lambda: ("txn", [step() for _ in range(rng.randint(1, 3))])


CASES = {
    "kv": ("kv", "", string_calls, strings),
    "mutex": ("mutex", False, mutex_calls, mutex),
    "multi-register": ("multi-register", (None,) * 3, register_transactions, transact),
    "list-append": ("list-append", ((),) * 3, list_transactions, transact),
    "register, repeating values": ("cas-register", None, repeating_values, register),
    "register, unique values": ("cas-register", None, unique_values, register),
}


def histories(initial, workload, apply):
    for seed in range(SEEDS):
        rng = random.Random(seed)
        shape = {"processes": rng.randint(2, 5), "timeouts": rng.choice([0, 0.1, 0.3])}
        count = rng.randint(4, 14)
        yield seed, concurrent_run(rng, count, initial, workload(rng), apply, lie=0.5, **shape)


def finish(run):
    while True:
        try:
            next(run)
        except StopIteration as finished:
            return finished.value


@pytest.mark.parametrize("case", CASES)
def test_verdicts_agree_with_brute_force(case):
    model, initial, workload, apply = CASES[case]
    verdicts = Counter()
    for seed, history in histories(initial, workload, apply):
        verdict = check(history, model)
        assert verdict.valid == some_order_exists(history, initial, apply), f"seed {seed}"
        verdicts[verdict.status] += 1
    assert min(verdicts["valid"], verdicts["invalid"]) > SEEDS / 10, verdicts


def test_a_window_may_use_an_operation_that_ends_before_its_first_completion():
    history = script("""
        0 invoke append "b"
        1 invoke put "a"
        0 ok append "b"
        1 ok put "a"
        1 did get "ab"
    """)
    model = KeyValue().specialize(history.operations)
    stretch = window.search_window(model, history.operations, Limits(), 1, 9, relaxed=False)
    assert finish(stretch.run()) is None


SEARCHED = {
    "register, repeating values": Register(),
    "kv": KeyValue(),
    "mutex": Mutex(),
    "multi-register": MultiRegister(),
}


@pytest.mark.parametrize("case", SEARCHED)
def test_sweeps_agree_with_brute_force_and_windows_never_refute_a_valid_history(case, monkeypatch):
    # Small histories end within one turn and one window, so shorten both.
    monkeypatch.setattr(search, "_STEPS_PER_TURN", 1)
    monkeypatch.setattr(window, "_SMALLEST", 1)
    _, initial, workload, apply = CASES[case]
    for seed, history in histories(initial, workload, apply):
        operations = history.operations
        model = SEARCHED[case].specialize(operations)
        valid = some_order_exists(history, initial, apply)
        dead_end = finish(search.Search(model, operations, Limits()).run())
        assert (dead_end is None) == valid, f"seed {seed}"
        if dead_end:
            assert finish(window.refute_near(model, operations, dead_end.operation.end, Limits()))
            continue
        for start in range(seed % 3, history.event_count, 3):
            end, relaxed = start + 4 + seed % 13, seed % 2
            stretch = window.search_window(model, operations, Limits(), start, end, relaxed=relaxed)
            assert finish(stretch.run()) is None, f"seed {seed}, window from {start}"
