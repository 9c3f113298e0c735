"""Finishing branches that their application left behind. It never guesses a decision."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvstore_client import limits
from kvstore_client.commits.resources import Decision, Recoverable, Resource, call, describe
from kvstore_client.drivers import Background, Driver
from kvstore_client.messaging.calls import Calls
from kvstore_client.scope import Scope

logger = logging.getLogger("kvstore_client.commits")

_PAGE = limits.MAX_WORKFLOW_STEPS


@dataclass
class Recovered:
    """What one pass did, by branch id."""

    committed: list[str] = field(default_factory=list)
    rolled_back: list[str] = field(default_factory=list)
    undecided: list[str] = field(default_factory=list)
    """Their transactions are still open."""
    unknown: list[str] = field(default_factory=list)
    """The coordinator has no record of them, so they are left for a person."""
    errors: dict[str, str] = field(default_factory=dict)
    """By branch id, or by the name of a resource that could not be asked."""

    @property
    def clean(self) -> bool:
        """Whether nothing is left."""
        return not (self.undecided or self.unknown or self.errors)


async def recover(calls: Calls, namespace: str, resources: Sequence[Resource[Any]]) -> Recovered:
    done = Recovered()
    prefix, owed = await _owed(calls, namespace)
    for resource in resources if prefix else ():
        try:
            # A prepare can land after its abort was reported, so the resource is asked too.
            in_doubt = await call(calls.driver, resource.in_doubt, prefix)
        except Exception as error:
            done.errors[resource.name] = describe(error)
            continue
        xids = list(dict.fromkeys([*in_doubt, *owed.get(resource.name, ())]))
        for start in range(0, len(xids), _PAGE):
            page = xids[start : start + _PAGE]
            decisions = dict(zip(page, await calls.read("decisions_of", page), strict=True))
            await _finish(calls, resource, decisions, done)
            decided = (xid for xid in page if decisions[xid] in ("commit", "abort"))
            if outcomes := [(xid, done.errors.get(xid, "")) for xid in decided]:
                await calls.write("report_branches", outcomes)
    return done


class Termination:
    """A participant's timeout: it asks about whatever has been in doubt since its last look."""

    def __init__(self, calls: Calls, participant: Recoverable) -> None:
        self._calls, self._participant = calls, participant
        self._seen: set[str] = set()

    async def look(self) -> Recovered:
        calls, done = self._calls, Recovered()
        in_doubt = await call(calls.driver, self._participant.in_doubt, limits.XID_PREFIX)
        overdue, self._seen = [xid for xid in in_doubt if xid in self._seen], set(in_doubt)
        for xid in overdue:
            decision = await calls.write("time_out_branch", xid)
            await _finish(calls, self._participant, {xid: decision}, done)
        return done


class AsyncRecovery(Scope):
    """Makes a pass every so often: during an `async with` block, or for ever in `run`."""

    def __init__(
        self, driver: Driver, make_pass: Callable[[], Awaitable[Recovered]], every: float
    ) -> None:
        self._driver, self._make_pass = driver, make_pass
        self._every = limits.check_seconds(every, "every")
        self._worker: Background | None = None

    async def run(self) -> None:
        """Until it is cancelled or the client is closed. It logs its errors and goes on."""
        while not self._driver.closed:
            try:
                done = await self._make_pass()
            except Exception as error:
                logger.warning("recovery failed, and will try again: %s", describe(error))
            else:
                for what, why in done.errors.items():
                    logger.warning("could not recover %s: %s", what, why)
                for xid in done.unknown:
                    logger.error("%s is prepared, but its decision is not on record", xid)
            await self._driver.sleep(self._every)

    async def _start(self) -> None:
        self._worker = self._worker or self._driver.spawn(self.run())

    async def _stop(self, failed: bool) -> None:
        if self._worker is not None:
            self._worker.cancel()
            self._worker = None


async def _owed(calls: Calls, namespace: str) -> tuple[str, dict[str, list[str]]]:
    """What the namespace's ids start with, and its decided but unreported branches by resource."""
    owed: dict[str, list[str]] = {}
    after: str | None = ""
    while after is not None:
        prefix, page, after = await calls.read("owed_branches", namespace, after)
        for resource, xid in page:
            owed.setdefault(resource, []).append(xid)
    return prefix, owed


async def _finish(
    calls: Calls, resource: Recoverable, decisions: dict[str, Decision], done: Recovered
) -> None:
    for xid, decision in decisions.items():
        if decision in ("undecided", "unknown"):
            (done.unknown if decision == "unknown" else done.undecided).append(xid)
            continue
        try:
            await call(calls.driver, resource.finish, xid, decision == "commit")
        except Exception as error:
            done.errors[xid] = limits.error_text(describe(error))
        else:
            (done.committed if decision == "commit" else done.rolled_back).append(xid)
