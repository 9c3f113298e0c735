"""Stories for the linearizable models, their explanations, a user's own model, and limits."""

import pytest

from kvstore_bench.histories import Case, Registers, generate
from kvstore_chaos.checkers import ILLEGAL, Limits, Model, Verdict, check, combine, require_success
from kvstore_chaos.history import HistoryError
from tests.checkers.histories import script


def conflict(text, model="cas-register", **options):
    (violation,) = check(script(text), model, **options).violations
    return violation.name, [operation.describe() for operation in violation.operations]


def test_a_stale_read_is_shown_with_the_two_writes_alone():
    story = """
        0 did write 0
        0 did write 1
        1 did write 9 key="other"
        0 did write 2
        1 did read 1
        0 did write 3
    """
    assert conflict(story) == (
        "stale-read",
        ["write 1", "write 2", "read → 1"],
    )


def test_null_means_unset_and_not_anything():
    assert conflict("0 did write 1\n1 did read null") == ("stale-read", ["write 1", "read → null"])


def test_two_swaps_of_one_value_are_a_lost_update():
    assert conflict("0 did write 1\n0 did cas [1,2]\n1 did cas [1,3]")[0] == "lost-update"


def test_a_failed_write_explains_nothing():
    assert conflict("0 invoke write 1\n0 fail write\n1 did read 1")[0] == "unwritten-value"


def test_a_timed_out_write_may_land_long_afterwards_but_only_once():
    once = "0 invoke write 1\n0 info write\n0 did write 2\n1 did read 2\n1 did read 1"
    assert check(script(once), "cas-register").valid
    assert not check(script(once + "\n0 did write 2\n1 did read 1"), "cas-register").valid


def test_the_search_says_what_the_state_could_have_been():
    verdict = check(
        script("0 did write 1\n0 did write 2\n0 did write 2\n1 did read 1"), "cas-register"
    )
    assert "process 1's read → 1" in verdict.reason
    assert verdict.reason.endswith("the state as 2.")


def test_values_compare_by_structure_and_true_is_not_one():
    assert check(script('0 did write {"a":[1],"b":2}\n0 did read {"b":2,"a":[1]}'), "cas-register")
    assert not check(script("0 did write true\n0 did read 1"), "cas-register")


def test_registers_can_be_given_a_start():
    history = script('0 did txn [["read","x",0],["read",5,1]]')
    assert not check(history, "multi-register")
    assert check(history, "multi-register", initial={"x": 0, "5": 1})
    assert check(script("0 did cas [0,1]"), "cas-register", initial=0)


def test_a_lock_has_one_holder():
    assert conflict("0 did acquire\n1 did acquire", "mutex")[1] == ["acquire", "acquire"]


class Queue(Model):
    initial = ()

    def step(self, state, operation):
        if operation.f == "enqueue":
            return (*state, operation.value)
        if state and (operation.outcome == "info" or operation.result == state[0]):
            return state[1:]
        return ILLEGAL


def test_a_users_own_model_needs_only_a_start_and_a_step():
    overlapping = "0 invoke enqueue 1\n1 did enqueue 2\n0 ok enqueue 1\n2 did dequeue 2"
    assert check(script(overlapping), Queue()).valid
    assert not check(script("0 did enqueue 1\n1 did enqueue 2\n2 did dequeue 2"), Queue()).valid


def hard_queue():
    """Twelve overlapping enqueues have 12! orders, and none explains the dequeue."""
    lines = [f"{n} {kind} enqueue {n}" for kind in ("invoke", "ok") for n in range(12)]
    return "\n".join([*lines, "0 did dequeue 99"])


@pytest.mark.parametrize(
    ("limit", "named"), [({"steps": 1000}, "steps"), ({"seconds": 0.05}, "time limit")]
)
def test_reaching_a_limit_gives_unknown(limit, named):
    verdict = check(script(hard_queue()), Queue(), limits=Limits(**limit))
    assert (verdict.status, verdict.exit_code) == ("unknown", 3)
    assert named in verdict.reason


def test_a_hard_key_does_not_hide_a_violation_on_another():
    history = script(hard_queue() + '\n0 did dequeue 1 key="easy"')
    assert check(history, Queue(), limits=Limits(steps=5000)).status == "invalid"


def test_a_late_violation_costs_little_more_than_reaching_it():
    case = Case(
        "", lambda: Registers(["read", "write", "cas"], values=5), 3000, 16, stale_read=True
    )
    verdict = check(generate(case).history(), "cas-register", limits=Limits(steps=20_000))
    assert verdict.status == "invalid"


@pytest.mark.parametrize(
    ("model", "line", "cause"),
    [
        ("cas-register", "0 did add 1", 'not "add"'),
        ("cas-register", "0 did cas 1", r"cas takes \[expected new\]"),
        ("kv", "0 did put 1", "takes a string"),
        ("kv", "0 did write 1", 'not "write"'),
        ("mutex", "0 did read", "acquire and release"),
        ("multi-register", '0 did txn [["append",1,1]]', "a read or write"),
        ("list-append", '0 did txn [["r",1,1]]', "returns a list"),
        ("list-append", '0 did txn [["append",1,1],["append",1,1]]', "twice"),
        ("bank", "0 did read 5", "each account's balance"),
        ("counter", '0 did add "x"', "takes a number"),
        ("set", "0 did read 5", "returns a list"),
    ],
)
def test_an_operation_that_the_model_lacks_is_refused_with_its_line(model, line, cause):
    with pytest.raises(HistoryError, match=f"line [23]: .*{cause}"):
        check(script(f"nemesis info start\n{line}"), model)


@pytest.mark.parametrize("outcome", ["ok", "fail", "info"])
@pytest.mark.parametrize(
    "model", ["bank", "counter", "lock", "mergeable", "messages", "set", "shop", "watch"]
)
def test_a_misspelt_operation_is_refused_however_it_ended(model, outcome):
    faults_and_remarks = "nemesis info start\n0 info remark"
    check(script(faults_and_remarks), model)
    with pytest.raises(HistoryError, match=r'line 3: .* has .* and .*, not "raed"'):
        check(script(f"{faults_and_remarks}\n0 invoke raed\n0 {outcome} raed"), model)


def test_a_history_without_a_success_is_not_a_pass():
    history = script("0 invoke write 1\n0 fail write\n0 invoke write 2\n0 info write")
    assert check(history, "cas-register").valid
    assert combine(check(history, "cas-register"), require_success(history)).status == "unknown"
    assert require_success(script("0 did read null")).valid


def test_the_worst_verdict_wins_and_facts_are_pooled():
    invalid = check(script("0 did read 1"), "cas-register")
    worst = combine(Verdict("valid", "", facts={"reads": 1}), invalid, Verdict("unknown", ""))
    assert worst == Verdict("invalid", invalid.reason, invalid.violations, {"reads": 1})
