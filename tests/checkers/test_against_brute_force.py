"""On seeded random histories, every checker agrees with trying all orders."""

import itertools
import random
from collections import Counter

import pytest

from kvstore_chaos.checkers import Limits, check
from kvstore_chaos.checkers.linearizability.search import Search
from kvstore_chaos.checkers.models.register import Register
from tests.checkers.histories import concurrent_run, some_order_exists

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


def finish(search):
    run = search.run(Limits())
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


def test_sweeping_and_relaxing_agree_with_brute_force(monkeypatch):
    # Small histories end within one turn, so shorten the turns to reach the sweep.
    monkeypatch.setattr("kvstore_chaos.checkers.linearizability.search._STEPS_PER_TURN", 1)
    refuted = 0
    for seed, history in histories(None, repeating_values, register):
        model = Register().specialize(history.operations)
        expected = some_order_exists(history, None, register)
        assert (finish(Search(model, history.operations)) is None) == expected, f"seed {seed}"
        if finish(Search(model, history.operations, relaxed=True)):
            assert not expected, f"seed {seed}"
            refuted += 1
    assert refuted > SEEDS / 10
