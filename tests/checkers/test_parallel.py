"""Several processes give the verdict of one, or no verdict at all."""

import json
import random

import pytest

from kvstore_bench.histories import Case, Registers, generate
from kvstore_chaos import checkers
from kvstore_chaos.commands import parallel
from kvstore_chaos.history import HistoryError, parse_history
from kvstore_chaos.history.stretches import fit_together, read_stretch


def events(seed=1, operations=60):
    case = Case("", lambda: Registers(("read", "write", "cas"), 5), operations, timeouts=0.05)
    return generate(case, seed).events


def lines(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


@pytest.fixture
def in_parallel(monkeypatch, tmp_path):
    monkeypatch.setattr(parallel, "_LEAST_BYTES_EACH", 1)
    monkeypatch.setattr(parallel.os, "cpu_count", lambda: 3)

    def run(data, **limits):
        limits = checkers.Limits(**limits)
        (file := tmp_path / str(hash(data))).write_bytes(data)
        return parallel.check_in_parallel(
            parallel.content_of(file),
            lambda history: checkers.check(history, "cas-register", limits=limits),
            limits,
        )

    return run


def test_stretches_fit_together_exactly_when_the_whole_can_be_read():
    rng, refused = random.Random(1), 0
    for seed in range(300):
        damaged = events(seed, 12)
        at = rng.randrange(len(damaged))
        damaged[at : at + 1] = [damaged[at]] * rng.randrange(3)
        data, count = lines(damaged), rng.randint(2, 6)
        try:
            whole = parse_history(data).operations
        except HistoryError:
            whole, refused = None, refused + 1
        try:
            read = [read_stretch(data, number, count, lambda: None) for number in range(count)]
            fits = fit_together([edges for _, edges in read])
        except HistoryError:
            fits = False
        assert ([each for part, _ in read for each in part] if fits else None) == whole
    assert 50 < refused < 250


@pytest.mark.parametrize("stale", [False, True])
def test_the_verdict_and_its_lines_are_those_of_one_process(in_parallel, stale):
    history = events()
    for f, value in [("write", -1), ("write", -2), ("read", -1 if stale else -2)]:
        history += [
            {"process": 0, "type": kind, "f": f, "key": "k1", "value": value}
            for kind in ("invoke", "ok")
        ]
    data = lines(history[:-1]) + b"\n" + lines(history[-1:])
    whole, (sized, verdict) = parse_history(data), in_parallel(data)
    assert verdict.valid is not stale
    expected = checkers.as_json(checkers.check(whole, "cas-register"), whole)
    assert checkers.as_json(verdict, sized) == expected


def test_bad_input_a_limit_or_an_odd_layout_is_left_to_one_process(in_parallel):
    data = lines(events(operations=600))
    assert in_parallel(data) is not None
    assert in_parallel(data + b'{"process": 99, "type": "ok"}\n') is None
    assert in_parallel(data + b'{"process": 99, "type": "invoke", "f": "fly"}\n') is None
    assert in_parallel(data.replace(b"\n", b"\n\n", 1)) is None
    assert in_parallel(data + b'{"process": "\xff", "type": "invoke"}\n') is None
    assert in_parallel(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")) is not None
    assert in_parallel(data, seconds=0) is None
