"""A service's side of a step: plain functions, run behind a barrier.

The barrier makes duplicates harmless, skips the compensation of an action that never happened,
and refuses an action that comes after its compensation. It covers only its own transaction.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from kvstore_client import limits, steps
from kvstore_client.errors import ConditionFailed, Invalid
from kvstore_client.messaging.consumer import AsyncConsumer, resolved
from kvstore_client.messaging.messages import AsyncMessage
from kvstore_client.messaging.topics import AsyncGroup
from kvstore_client.transactions import AsyncTransaction
from kvstore_client.values import decode_value
from kvstore_client.workflows.runs import encode_payload

if TYPE_CHECKING:
    from kvstore_client.client import AsyncClient

F = TypeVar("F", bound=Callable[..., Any])
Phase = Literal["action", "confirm", "compensate"]


class StepFailed(Exception):
    """Raise it in an action to refuse for good. Any other exception is retried."""


@dataclass(frozen=True)
class Command:
    workflow: str
    step: str
    """With `workflow`, it identifies this work: use the two as an idempotency key."""
    phase: Phase
    input: Any
    argument: Any
    results: dict[str, Any]
    """Of the steps that had succeeded when it was sent."""
    attempt: int
    action_succeeded: bool
    """False in the compensation of an action that timed out, and so may or may not have run."""

    @classmethod
    def of(cls, message: AsyncMessage[Any]) -> "Command":
        headers, (input, argument, results) = message.headers, message.value
        decoded = {name: decode_value(result) for name, result in results.items()}
        phase: Any = headers["phase"]
        return cls(
            *(headers["workflow"], headers["step"], phase),
            *(decode_value(input), decode_value(argument), decoded),
            *(message.attempt, headers["action"] == "succeeded"),
        )

    @property
    def result(self) -> Any:
        """What this step's own action returned."""
        return self.results.get(self.step)


class Barrier(Protocol):
    """Guards work whose data is outside the store."""

    def run(self, command: Command, function: Callable[..., Any] | None) -> Any:
        """Calls the function unless it must not, and returns its result, or an awaitable of it."""


class NoBarrier:
    """For effects that nothing can guard, such as a call to a payment provider.

    Each function takes only the command. It may run more than once, and a compensation may run
    although its action never did, or while that is still running.
    """

    def run(self, command: Command, function: Callable[..., Any] | None) -> Any:
        return function and function(command)


@dataclass(frozen=True)
class _Reply(steps.Ack):
    value: Any = None
    error: str | None = None

    def encode(self) -> steps.Encoded:
        value = encode_payload(self.value, "step's result")
        return ("reply", super().encode()[1], value, self.error)


class AsyncWorker(AsyncConsumer):
    """Give it functions with its three decorators, then run it like any consumer.

    With no barrier given they are `function(command, tx)`, and what they write through `tx`
    commits together with the reply.
    """

    def __init__(
        self,
        client: "AsyncClient",
        expose: Callable[[], Awaitable[AsyncGroup[Any]]],
        barrier: Barrier | None,
        concurrency: int,
    ) -> None:
        super().__init__(client._driver, expose, self._obey, concurrency)
        self._client, self._barrier = client, barrier
        self._functions: dict[Phase, Callable[..., Any]] = {}

    def action(self, function: F) -> F:
        """A saga's step, or TCC's Try. What it returns is passed on to later steps."""
        self._functions["action"] = function
        return function

    def confirm(self, function: F) -> F:
        """TCC's Confirm."""
        self._functions["confirm"] = function
        return function

    def compensate(self, function: F) -> F:
        """A saga's compensation, or TCC's Cancel."""
        self._functions["compensate"] = function
        return function

    async def _start(self) -> None:
        if "action" not in self._functions:
            raise Invalid("the step has no action; decorate a function with @step.action")
        await super()._start()

    async def _obey(self, message: AsyncMessage[Any]) -> None:
        command = Command.of(message)
        function = self._functions.get(command.phase)
        try:
            if self._barrier is not None:
                result = await resolved(self._barrier.run(command, function))
                await self._reply(_Reply(message, result))
            elif function is None or not (command.phase == "action" or command.action_succeeded):
                await self._reply(_Reply(message))  # its writes would have committed with a reply
            else:
                await self._client.transact(lambda tx: _run(function, command, tx, message))
        except (StepFailed, ConditionFailed) as refusal:
            if command.phase != "action":  # a decision is never reversed, so this is retried
                raise
            await self._reply(_Reply(message, None, limits.error_text(str(refusal) or "refused")))

    async def _reply(self, reply: _Reply) -> None:
        encoded = reply.encode()
        await self._client._calls.join("reply", encoded, len(encoded[2]))


async def _run(
    function: Callable[..., Any], command: Command, tx: AsyncTransaction, message: AsyncMessage[Any]
) -> None:
    await tx.add(_Reply(message, await resolved(function(command, tx))))
