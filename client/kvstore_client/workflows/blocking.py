"""The blocking forms of workflows and their workers."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, Unpack

from kvstore_client.blocking_scopes import Transaction
from kvstore_client.messaging import GroupSettings
from kvstore_client.messaging.blocking import Consumer, Messaging
from kvstore_client.transactions import AsyncTransaction
from kvstore_client.workflows import AsyncWorkflow, AsyncWorkflows, Barrier, Command
from kvstore_client.workflows.runs import Plan
from kvstore_client.wrapping import blocking, blocking_iterator, finish

F = TypeVar("F", bound=Callable[..., Any])


class Workflow:
    def __init__(self, inner: AsyncWorkflow) -> None:
        self._inner = inner
        self.name = inner.name

    info = blocking(AsyncWorkflow.info)
    wait = blocking(AsyncWorkflow.wait)
    retry = blocking(AsyncWorkflow.retry)
    resolve = blocking(AsyncWorkflow.resolve)


class Worker(Consumer):
    def action(self, function: F) -> F:
        """A saga's step, or TCC's Try."""
        self._inner.action(_given_blocking(function))
        return function

    def confirm(self, function: F) -> F:
        """TCC's Confirm."""
        self._inner.confirm(_given_blocking(function))
        return function

    def compensate(self, function: F) -> F:
        """A saga's compensation, or TCC's Cancel."""
        self._inner.compensate(_given_blocking(function))
        return function


class Workflows(Messaging):
    """The part of `Client` that deals in sagas and TCC."""

    list_workflows = blocking_iterator(AsyncWorkflows.list_workflows)
    chain = blocking(AsyncWorkflows.chain)
    http_step = blocking(AsyncWorkflows.http_step)
    drop_step = blocking(AsyncWorkflows.drop_step)

    def saga(
        self, name: str, steps: Plan, input: Any = None, *, timeout: float | None = None
    ) -> Workflow:
        """Starts a saga, unless this very one has been started already under this name."""
        return Workflow(finish(self._inner.saga(name, steps, input, timeout=timeout)))

    def tcc(
        self, name: str, steps: Plan, input: Any = None, *, timeout: float | None = None
    ) -> Workflow:
        """Like `saga`, but once every action has succeeded, each is confirmed."""
        return Workflow(finish(self._inner.tcc(name, steps, input, timeout=timeout)))

    def workflow(self, name: str, *, timeout: float | None = None) -> Workflow:
        return Workflow(self._inner.workflow(name, timeout=timeout))

    def step(
        self,
        name: str,
        *,
        callers: Iterable[str] = (),
        barrier: Barrier | None = None,
        concurrency: int = 1,
        **settings: Unpack[GroupSettings],
    ) -> Worker:
        """A worker for `namespace.step`, which that namespace and `callers` may use."""
        options = {"callers": callers, "barrier": barrier, "concurrency": concurrency}
        return Worker(self._inner.step(name, **options, **settings))


def _given_blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(command: Command, *rest: Any) -> Any:
        wrapped = [
            Transaction(each) if isinstance(each, AsyncTransaction) else each for each in rest
        ]
        return function(command, *wrapped)

    return call
