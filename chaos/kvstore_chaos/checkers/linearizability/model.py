"""The sequential specification that a linearizable history must be able to follow."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import Any, Final

from kvstore_chaos.checkers.verdict import Verdict
from kvstore_chaos.history import Operation
from kvstore_chaos.history.operations import by_key
from kvstore_chaos.history.values import freeze, show

ILLEGAL: Final[Any] = object()
"""What `Model.step` returns for an operation that cannot happen in the given state."""

UNOBSERVED: Final[Any] = object()
"""May stand for every state that no read can match until after the next overwrite.

Only for models whose operations are all reads, blind changes or overwrites.
"""


class Effect(Enum):
    """What an operation does in every state. The search takes a shortcut for each promise."""

    READ = auto()  # never changes the state
    BLIND = auto()  # is always legal
    OVERWRITE = auto()  # is always legal, and its new state does not depend on the old
    GENERAL = auto()  # promises nothing


class Model(ABC):
    """Subclass it with `initial` and `step`. Everything else only adds speed or clarity."""

    initial: Any = None
    """States are hashable, and never changed in place."""

    finite = False
    """Whether repeating the history's operations without end reaches only finitely many states."""

    @abstractmethod
    def step(self, state: Any, operation: Operation) -> Any:
        """The state after the operation, or `ILLEGAL`.

        Failed operations never come here. One whose `outcome` is "info" has no `result` to check.
        """

    def effect(self, operation: Operation) -> Effect:
        """Also the place to raise `operation.malformed(...)`: it sees each operation first."""
        return Effect.GENERAL

    def signature(self, operation: Operation) -> Hashable:
        """Operations with equal signatures are interchangeable. By default none are."""
        return operation.start

    def partition(self, operations: list[Operation]) -> Iterable[list[Operation]]:
        """Groups that cannot affect each other, each beginning in the initial state."""
        return by_key(operations).values()

    def decide(self, operations: list[Operation]) -> Verdict | None:
        """Judges a group without searching, where the model knows how."""
        return None

    def specialize(self, operations: list[Operation]) -> "Model":
        """The model with which to search one group."""
        return self

    def last_use(self, operation: Operation) -> int | None:
        """A position after which this operation of unknown outcome can explain nothing."""
        return None

    def describe(self, state: Any) -> str:
        return show(state)


def call_signature(operation: Operation) -> Hashable:
    """For models in which neither the caller nor the result of a change matters."""
    return operation.f, freeze(operation.value)
