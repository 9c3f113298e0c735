"""What a checker answers: valid, invalid with the evidence, or unknown with the reason."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from kvstore_chaos.history import History, Operation

Status = Literal["valid", "unknown", "invalid"]

_SEVERITY = {"valid": 0, "unknown": 1, "invalid": 2}
_EXIT_CODES = {"valid": 0, "invalid": 1, "unknown": 3}


@dataclass(frozen=True)
class Violation:
    name: str  # stable, such as "lost-write" or "G-single"
    message: str  # why these operations conflict
    operations: tuple[Operation, ...]

    @classmethod
    def among(cls, name: str, message: str, *operations: Operation | None) -> "Violation":
        """Lists each operation once, in the order of invocation."""
        distinct = {operation.start: operation for operation in operations if operation}
        sentence = message[0].upper() + message[1:]
        return cls(name, sentence, tuple(distinct[start] for start in sorted(distinct)))


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str  # one sentence
    violations: tuple[Violation, ...] = ()
    facts: dict[str, Any] = field(default_factory=dict)  # measurements, fit for JSON

    @classmethod
    def of(cls, violations: Iterable[Violation], otherwise: str, **facts: Any) -> "Verdict":
        """Invalid if there is any violation, and `otherwise` valid."""
        found = tuple(violations)
        if found:
            return cls("invalid", found[0].message, found, facts)
        return cls("valid", otherwise, (), facts)

    @property
    def valid(self) -> bool:
        return self.status == "valid"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    def __bool__(self) -> bool:
        """So that `assert check(...)` can fail."""
        return self.valid


def first_of_each(violations: Iterable[Violation]) -> list[Violation]:
    """One example of each kind explains more than thousands of them."""
    firsts: dict[str, Violation] = {}
    for violation in violations:
        firsts.setdefault(violation.name, violation)
    return list(firsts.values())


def combine(first: Verdict, *others: Verdict) -> Verdict:
    """The worst verdict wins, the earliest among equals. Violations and facts are pooled."""
    verdicts = (first, *others)
    worst = max(verdicts, key=lambda verdict: _SEVERITY[verdict.status])
    violations = tuple(found for verdict in verdicts for found in verdict.violations)
    facts = {name: fact for verdict in verdicts for name, fact in verdict.facts.items()}
    return Verdict(worst.status, worst.reason, violations, facts)


def require_success(history: History) -> Verdict:
    """Unknown unless some operation succeeded: a store that refuses everything breaks no model."""
    if any(
        operation.outcome == "ok" and operation.f != "final-read"
        for operation in history.operations
    ):
        return Verdict("valid", "Some operations succeeded.")
    return Verdict("unknown", "No operation succeeded, so the history proves nothing.")
