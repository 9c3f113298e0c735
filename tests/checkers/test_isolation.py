"""One history for each anomaly, and the weaker levels against their definitions."""

import json
import random
from collections import Counter

import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.checkers.isolation.checker import FORBIDS
from kvstore_chaos.history import Recorder
from tests.checkers.histories import some_order_exists
from tests.checkers.test_against_brute_force import list_transactions, transact

LEVELS = list(FORBIDS)


def transactions(*texts, overlapping=True):
    """`x+1` appends and `x=[1]` reads. A leading `fail` or `info` is the outcome."""
    recorder, completions = Recorder(), []
    for process, text in enumerate(texts):
        words = text.split()
        outcome = words.pop(0) if words[0] in ("fail", "info") else "ok"
        steps = [["append" if w[1] == "+" else "r", w[0], json.loads(w[2:])] for w in words]
        recorder.invoke(process, "txn", steps)
        completions.append((getattr(recorder, outcome), process))
        if not overlapping:
            completions.pop()[0](process)
    for complete, process in completions:
        complete(process)
    return recorder.history()


ANOMALIES = [
    ("unwritten-value", "read-uncommitted", ["x+1", "x=[1,2]"]),
    ("duplicate-element", "read-uncommitted", ["x+1", "x=[1,1]"]),
    ("reordered-appends", "read-uncommitted", ["x+1 x+2", "x=[2,1]"]),
    ("G0", "read-uncommitted", ["x+1 y+1", "x+2 y+2", "x=[1,2] y=[2,1]"]),
    ("G1a", "read-committed", ["fail x+1", "x=[1]"]),
    ("G1b", "read-committed", ["x+1 x+2", "x=[1]"]),
    ("G1c", "read-committed", ["x+1 y=[1]", "y+1 x=[1]"]),
    ("internal", "read-committed", ["x+1 x=[]"]),
    ("future-read", "read-committed", ["x=[1] x+1"]),
    ("incompatible-order", "read-committed", ["x+1", "x+2", "x=[1]", "x=[2]"]),
    ("lost-update", "snapshot-isolation", ["x=[] x+1", "x=null x+2"]),
    ("G-single", "snapshot-isolation", ["x+1 y+1", "x=[] y=[1]"]),
    ("G-single", "snapshot-isolation", ["info x+1 y+1", "x=[] y=[1]"]),
    ("G-single", "snapshot-isolation", ["x+1", "x=[] x=[1]"]),
    ("G-nonadjacent", "snapshot-isolation", ["x+1", "y+1", "x=[1] y=[]", "x=[] y=[1]"]),
    ("G2-item", "serializable", ["x=[] y+1", "y=[] x+1"]),
]


@pytest.mark.parametrize(("name", "weakest", "texts"), ANOMALIES)
def test_each_anomaly_rules_out_its_level_and_no_weaker_one(name, weakest, texts):
    ruled_out = LEVELS[LEVELS.index(weakest) :]
    for level in LEVELS:
        verdict = check(transactions(*texts), "list-append", consistency=level)
        assert verdict.valid == (level not in ruled_out)
        assert (verdict.facts["anomalies"][0], verdict.facts["rules_out"]) == (name, ruled_out)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("G-single-realtime", ["x+1", "y+1", "x=[]"]),
        ("G1c-realtime", ["x=[1]", "x+1"]),
        ("G0-realtime", ["x+1", "x+2", "x=[2,1]"]),
    ],
)
def test_going_back_in_time_is_serializable_but_not_strict(name, texts):
    verdict = check(transactions(*texts, overlapping=False), "list-append")
    assert verdict.facts == {"anomalies": [name], "rules_out": ["strict-serializable"]}
    assert len(verdict.violations[0].operations) == 2


def test_a_cycle_is_explained_edge_by_edge():
    assert check(transactions("x+1 y+1", "x=[] y=[1]"), "list-append").reason == (
        'Each of T1 → T0 → T1 must precede the next: T1 read key "x" without what T0 appended; '
        'T1 read what T0 appended to key "y".'
    )


def test_the_shortest_cycle_is_the_one_shown():
    long_way = ["a=[] c=[1]", "a+1 b+1", "b=[1] c+1"]
    verdict = check(transactions(*long_way, "x+1 y+1", "x=[] y=[1]"), "list-append")
    assert [op.process for op in verdict.violations[0].operations] == [3, 4]


def test_a_failed_transaction_may_be_retried_with_its_values():
    assert check(transactions("fail x+1", "x+1", "x=[1]"), "list-append").valid


def careless_run(rng):
    """Transactions that read from any old state, and sometimes from a second one."""
    recorder, states, invent = Recorder(), [((),) * 3], list_transactions(rng)
    for process in range(rng.randint(2, 5)):
        _, steps = invent()
        snapshot = tuple(map(rng.choice, zip(*states, strict=True)))
        snapshot = snapshot if rng.random() < 0.3 else rng.choice(states)
        recorder.invoke(process, "txn", steps)
        recorder.ok(process, transact(snapshot, "txn", steps)[1])
        states.append(transact(states[-1], "txn", steps)[0])
    recorder.invoke(9, "txn", [["r", key, None] for key in range(3)])
    recorder.ok(9, [["r", key, states[-1][key]] for key in range(3)])
    return recorder.history()


def snapshots_exist(history):
    """Some commit order gives each transaction a snapshot, with no rival write after it."""

    def fits(operation, states):
        written = {key for f, key, _ in operation.value if f == "append"}
        return any(
            transact(state, "txn", operation.value)[1] == operation.result
            and all(state[key] == states[-1][key] for key in written)
            for state in states
        )

    def extend(states, left):
        return not left or any(
            fits(op, states)
            and extend(
                [*states, transact(states[-1], "txn", op.value)[0]], left[:n] + left[n + 1 :]
            )
            for n, op in enumerate(left)
        )

    return extend([((),) * 3], history.operations)


def test_serializable_and_snapshot_isolation_agree_with_their_definitions():
    outcomes = Counter()
    for seed in range(1500):
        history = careless_run(random.Random(seed))
        serial = some_order_exists(history, ((),) * 3, transact, real_time=False)
        snapshot = snapshots_exist(history)
        ruled_out = check(history, "list-append").facts["rules_out"]
        assert ("serializable" not in ruled_out) == serial, f"seed {seed}"
        assert ("snapshot-isolation" not in ruled_out) == snapshot, f"seed {seed}"
        outcomes[serial, snapshot] += 1
    assert len(outcomes) == 3 and min(outcomes.values()) > 10, outcomes
