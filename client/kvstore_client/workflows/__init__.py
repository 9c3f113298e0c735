"""Sagas and TCC: the client's entry points. docs/distributed-transactions.md is the manual."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, Literal, Unpack, get_args

from kvstore_client import limits
from kvstore_client.chains import ChainInfo, ChainTooLong
from kvstore_client.errors import Invalid
from kvstore_client.messaging import AsyncGroup, AsyncMessaging, AsyncTopic, GroupSettings
from kvstore_client.messaging.calls import encode_settings
from kvstore_client.messaging.topics import encode_push
from kvstore_client.workflows.runs import (
    AsyncWorkflow,
    Plan,
    Step,
    StepInfo,
    WorkflowInfo,
    WorkflowSummary,
)
from kvstore_client.workflows.sql import PostgreSQLBarrier, SQLiteBarrier
from kvstore_client.workflows.workers import AsyncWorker, Barrier, Command, NoBarrier, StepFailed

__all__ = [
    "AsyncWorker",
    "AsyncWorkflow",
    "AsyncWorkflows",
    "Barrier",
    "ChainInfo",
    "ChainTooLong",
    "Command",
    "NoBarrier",
    "PostgreSQLBarrier",
    "SQLiteBarrier",
    "Step",
    "StepFailed",
    "StepInfo",
    "WorkflowInfo",
    "WorkflowSummary",
]

Only = Literal["all", "unfinished", "needs_attention"]


class AsyncWorkflows(AsyncMessaging):
    """The part of `AsyncClient` that deals in sagas and TCC."""

    async def saga(
        self, name: str, steps: Plan, input: Any = None, *, timeout: float | None = None
    ) -> AsyncWorkflow:
        """Starts a saga, unless this very one has been started already under this name."""
        workflow = self.workflow(name, timeout=timeout)
        await workflow._start("saga", steps, input)
        return workflow

    async def tcc(
        self, name: str, steps: Plan, input: Any = None, *, timeout: float | None = None
    ) -> AsyncWorkflow:
        """Like `saga`, but once every action has succeeded, each is confirmed."""
        workflow = self.workflow(name, timeout=timeout)
        await workflow._start("tcc", steps, input)
        return workflow

    def workflow(self, name: str, *, timeout: float | None = None) -> AsyncWorkflow:
        return AsyncWorkflow(self._calls.within(timeout), name)

    async def chain(self, name: str, *, timeout: float | None = None) -> ChainInfo:
        """The events of a choreographed saga, and how far each has got."""
        described = await self._calls.within(timeout).read(
            "describe_chain", limits.check_workflow_name(name)
        )
        return ChainInfo.of(name, *described)

    async def list_workflows(
        self, namespace: str | None = None, *, only: Only = "all", timeout: float | None = None
    ) -> AsyncIterator[WorkflowSummary]:
        after: bytes | None = b""
        while after is not None:
            limit = limits.MAX_BATCH_OPERATIONS
            page, after = await self._workflow_page(namespace, only, after, limit, timeout)
            for summary in page:
                yield summary

    async def _workflow_page(
        self,
        namespace: str | None,
        only: Only,
        after: bytes,
        limit: int,
        timeout: float | None = None,
    ) -> tuple[list[WorkflowSummary], bytes | None]:
        if only not in get_args(Only):
            raise Invalid("only must be one of all, unfinished and needs_attention")
        owner = namespace and limits.check_namespace_name(namespace)
        page, following = await self._calls.within(timeout).read(
            "list_workflows", owner, only, after, limit
        )
        summaries = [WorkflowSummary(name, kind, now, ms / 1000) for name, kind, now, ms in page]
        return summaries, following

    def step(
        self,
        name: str,
        *,
        callers: Iterable[str] = (),
        barrier: Barrier | None = None,
        concurrency: int = 1,
        **settings: Unpack[GroupSettings],
    ) -> AsyncWorker:
        """A worker for `namespace.step`, which that namespace and `callers` may use."""
        exposure = _exposure(name, callers, encode_settings(**settings))

        async def expose() -> AsyncGroup[Any]:
            await self._calls.write("expose_step", *exposure)
            return AsyncGroup(AsyncTopic(self._calls, name + limits.STEPS_SUFFIX, None), name)

        return AsyncWorker(self._client, expose, barrier, concurrency)

    async def http_step(
        self,
        name: str,
        url: str,
        *,
        callers: Iterable[str] = (),
        secret: str | None = None,
        timeout: float | None = None,
        **settings: Unpack[GroupSettings],
    ) -> str:
        """Exposes a step that is posted to an allowed URL. Returns the signing secret."""
        delivery = (*encode_settings(**settings), encode_push(url, secret))
        kept: str = await self._calls.within(timeout).write(
            "expose_step", *_exposure(name, callers, delivery)
        )
        return kept

    async def drop_step(self, name: str, *, timeout: float | None = None) -> None:
        """Refused while a command for it is unanswered."""
        await self._calls.within(timeout).write(
            "drop_topic", limits.check_topic_name(name) + limits.STEPS_SUFFIX
        )


def _exposure(name: str, callers: Iterable[str], delivery: tuple[Any, ...]) -> tuple[Any, ...]:
    names = [callers] if isinstance(callers, str) else callers
    settings = (limits.check_topic_name(name), "", *delivery)
    return settings, [limits.check_namespace_name(each) for each in names]
