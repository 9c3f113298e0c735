"""Judges histories. Nothing here knows how the store works.

    verdict = check(recorder.history(), "cas-register")
    verdict.status        # "valid", "invalid" or "unknown"; also .valid and .exit_code
    verdict.reason        # one sentence
    verdict.violations    # each has a name, a message and the few operations that conflict
    verdict.facts         # measurements, such as staleness
    print(explain(verdict, history))

`check` takes a name from `MODELS` with that model's options, or your own `Model`. It is
deterministic unless given `Limits` of time or memory. A chaos run must not pass by refusing
every request, so it asks for

    combine(check(history, "cas-register"), require_success(history))

The packages `eventual` and `isolation` say what their histories hold.
"""

from kvstore_chaos.checkers.catalog import MODELS, check
from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.linearizability.model import ILLEGAL, Effect, Model
from kvstore_chaos.checkers.presentation import as_json, explain
from kvstore_chaos.checkers.verdict import Verdict, Violation, combine, require_success

__all__ = [
    "ILLEGAL",
    "MODELS",
    "Effect",
    "Limits",
    "Model",
    "Verdict",
    "Violation",
    "as_json",
    "check",
    "combine",
    "explain",
    "require_success",
]
