"""One short history for each promise of an eventual table, broken and kept."""

import itertools
import random

import pytest

from kvstore_chaos.checkers import check
from kvstore_chaos.history import HistoryError, Recorder
from tests.checkers.histories import script

TWO_WRITES = """
    0 did write 1 revision=10
    1 did write 2 revision=20
"""
ENDS_AT_2 = """
    9 did final-read 2 revision=20 node="n1"
    9 did final-read 2 revision=20 node="n2"
"""
ENDS_AT_1 = '9 did final-read 1 revision=10 node="n1"'
ENDS_ABSENT = '9 did final-read null node="n1"'
TIE = "0 did write 1 revision=10; 1 did write 2 revision=10"
UNSURE_DELETE = "0 did write 1 revision=10; 1 invoke delete; 1 info delete"

BROKEN = {
    "replicas disagree": (
        "divergence",
        [TIE, ENDS_AT_1, '9 did final-read 2 revision=10 node="n2"'],
    ),
    "the newest write is gone": ("lost-write", [TWO_WRITES, ENDS_AT_1]),
    "the key is gone": ("lost-write", [TWO_WRITES, ENDS_ABSENT]),
    "an older delete wins": ("lost-write", [TWO_WRITES, "2 did delete revision=15", ENDS_ABSENT]),
    "a write that was read is gone": (
        "lost-write",
        ["0 invoke write 1; 0 info write; 1 did read 1 revision=10", ENDS_ABSENT],
    ),
    "a deleted value is back": (
        "resurrection",
        ["0 did write 1 revision=10; 1 did delete revision=20", ENDS_AT_1],
    ),
    "a value is back after an unsure delete was seen": (
        "resurrection",
        [UNSURE_DELETE, "0 did read null", ENDS_AT_1],
    ),
    "a tie ends against what a session saw": (
        "resurrection",
        [TIE, "0 did read 2 revision=10", ENDS_AT_1],
    ),
    "a value from nowhere": ("unwritten-value", [TWO_WRITES, "2 did read 7 revision=5", ENDS_AT_2]),
    "a failed write is seen": (
        "failed-write",
        ["0 invoke write 1; 0 fail write; 1 did read 1 revision=10"],
    ),
    "a write is seen early": ("future-read", ["2 did read 2 revision=20", TWO_WRITES, ENDS_AT_2]),
    "a write is stamped again": ("changed-revision", [TWO_WRITES, "2 did read 1 revision=30"]),
    "a session misses its write": ("read-your-writes", [TWO_WRITES, "1 did read 1 revision=10"]),
    "a session finds its key absent": ("read-your-writes", [TWO_WRITES, "1 did read null"]),
    "a session misses its delete": (
        "read-your-writes",
        ["0 did write 1 revision=10; 1 did delete revision=20; 1 did read 1 revision=10"],
    ),
    "reads go back": (
        "monotonic-reads",
        [TWO_WRITES, "2 did read 2 revision=20; 2 did read 1 revision=10"],
    ),
    "reads go back behind an absence": (
        "monotonic-reads",
        [UNSURE_DELETE, "0 did read null; 0 did read 1 revision=10"],
    ),
    "sessions settle a tie differently": (
        "monotonic-reads",
        [TIE, "0 did read 2 revision=10; 1 did read 1 revision=10"],
    ),
    "a write falls behind the session's read": (
        "write-order",
        [TWO_WRITES, "2 did read 2 revision=20; 2 did write 3 revision=15", ENDS_AT_2],
    ),
    "a write ties with the session's write": (
        "write-order",
        [TWO_WRITES, "1 did write 3 revision=20", ENDS_AT_2],
    ),
}

KEPT = {
    "another session reads an old value": [TWO_WRITES, "2 did read 1 revision=10", ENDS_AT_2],
    "the earlier write has the higher stamp": [
        "1 did write 2 revision=20; 0 did write 1 revision=10",
        ENDS_AT_2,
    ],
    "a tie falls either way": [TIE, "1 did read 1 revision=10", ENDS_AT_1],
    "an unsure delete wins": [UNSURE_DELETE, ENDS_ABSENT],
    "an unsure delete never happens": [UNSURE_DELETE, ENDS_AT_1],
    "a session misses its own unsure write": [
        "0 invoke write 1; 0 info write; 0 did read null",
        ENDS_AT_1,
    ],
    "a node catches up between final reads": [TWO_WRITES, ENDS_AT_1, ENDS_AT_2],
}


def judge(parts, **options):
    lines = [line for line in "\n".join(parts).replace(";", "\n").splitlines() if line.strip()]
    return check(script("\n".join(lines)), "eventual", **options)


@pytest.mark.parametrize("story", BROKEN)
def test_broken_promises_are_named(story):
    name, parts = BROKEN[story]
    assert [violation.name for violation in judge(parts).violations] == [name]


@pytest.mark.parametrize("story", KEPT)
def test_what_eventual_tables_may_do_is_valid(story):
    assert judge(KEPT[story]).status == "valid"


def test_local_reads_carry_no_session_promises():
    assert judge([TWO_WRITES, "1 did read 1 revision=10", ENDS_AT_2], sessions=False).valid


@pytest.mark.parametrize(
    "ending",
    [
        "",
        ENDS_AT_2 + '9 invoke final-read node="n3"; 9 fail final-read',
        ENDS_AT_2 + "0 did write 3 revision=30",
    ],
)
def test_convergence_is_unknown_without_a_final_read_from_every_node(ending):
    assert judge([TWO_WRITES, ending]).status == "unknown"


def test_staleness_counts_from_the_first_missed_acknowledgement():
    parts = [TWO_WRITES, "2 did read null; 3 did read 1 revision=10; 4 did read null", ENDS_AT_2]
    assert judge(parts, staleness=4).facts["calm_staleness_max_s"] == 4
    assert judge(parts, staleness=4).valid
    assert judge(parts, staleness=3.9).violations[0].name == "staleness"


def test_staleness_is_excused_until_a_fault_has_settled():
    stale = "2 did read 1 revision=10"
    parts = [TWO_WRITES, "nemesis info start-cut", stale, "nemesis info stop-cut"]
    parts += [stale, stale, stale, ENDS_AT_2]
    verdict = judge(parts, staleness=1, settle=2)
    assert verdict.valid
    assert (verdict.facts["calm_reads"], verdict.facts["staleness_max_s"]) == (2, 6)
    assert not judge(parts, staleness=1, settle=1.5).valid


def test_an_acknowledgement_without_a_revision_is_malformed():
    with pytest.raises(HistoryError, match=r"line 2: .* needs an integer revision"):
        judge(["0 did write 1"])


def replicated_run(rng, *, sticky):
    """Three last-writer-wins replicas with coarse clocks, so that ties are common."""
    recorder, values = Recorder(clock=lambda: 0), itertools.count()
    replicas = [(0, 0, None)] * 3
    for _ in range(30):
        process = rng.randrange(3)
        node = process if sticky else rng.randrange(3)
        replicas[node] = max(replicas[node], rng.choice([replicas[node], *replicas]))
        revision, _, value = replicas[node]
        f = rng.choice(["read", "read", "write", "delete"])
        if f == "read":
            recorder.invoke(process, f)
            recorder.ok(process, value, revision=None if value is None else revision)
            continue
        replicas[node] = revision + rng.randint(1, 2), node, next(values) if f == "write" else None
        recorder.invoke(process, f, replicas[node][2])
        if rng.random() < 0.1:
            recorder.info(process)
        else:
            recorder.ok(process, revision=replicas[node][0])
    revision, _, value = max(replicas)
    for node in range(3):
        recorder.invoke(9, "final-read", node=node)
        recorder.ok(9, value, revision=None if value is None else revision)
    return recorder.history()


def test_a_correct_store_always_passes_and_roaming_sessions_are_caught():
    caught = 0
    for seed in range(500):
        verdict = check(replicated_run(random.Random(seed), sticky=True), "eventual")
        assert verdict.valid, f"seed {seed}: {verdict.reason}"
        roaming = replicated_run(random.Random(seed), sticky=False)
        assert check(roaming, "eventual", sessions=False).valid, f"seed {seed}"
        caught += not check(roaming, "eventual").valid
    assert caught > 400
