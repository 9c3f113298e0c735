"""One round against etcd."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import cast

from kvstore_chaos.checkers import Violation
from kvstore_chaos.experiment import conduct
from kvstore_chaos.faults import Target
from kvstore_chaos.history import Recorder
from kvstore_chaos.real.etcd.gateway import Gateway
from kvstore_chaos.real.etcd.links import Links
from kvstore_chaos.real.etcd.members import Members
from kvstore_chaos.real.options import Subject
from kvstore_chaos.real.rounds import Round
from kvstore_chaos.real.trial import RECOVERY_SECONDS
from kvstore_chaos.real.web import Web
from kvstore_chaos.workloads import Stage, Workload
from kvstore_chaos.workloads.base import Process, within
from kvstore_chaos.workloads.register import Register
from kvstore_client import AsyncClient, Unavailable

# Short, so that the clients of a member that is cut off get past their writes to some reads.
_CALL_SECONDS = 0.25


class _Register(Register):
    async def set_up(self) -> None:
        """etcd has no namespace or table to create."""

    async def finish(self, process: Process) -> None:
        # Unlike our client, the gateway does not wait out an election.
        async def finished() -> bool:
            try:
                await Register.finish(self, process)
            except Unavailable:
                return False
            return True

        if not await within(RECOVERY_SECONDS, finished):
            raise Unavailable("etcd answered no reads once it was healed")


class EtcdTrial:
    def __init__(self, round: Round, directory: Path) -> None:
        self._round = round
        self._members = Members(directory, round.nodes, proxied=True)

    def start(self) -> None:
        """The members start in `run`, once the proxies that they meet through are listening."""

    def stop(self) -> None:
        self._members.stop()

    async def run(self, recorder: Recorder) -> tuple[Workload, list[Violation]]:
        round, members, links = self._round, self._members, Links(self._members)
        urls = {
            name: f"http://{address}"
            for name, address in zip(members.names, members.addresses, strict=True)
        }
        async with AsyncExitStack() as cleanup:

            def connect(_token: str, node: str | None) -> AsyncClient:
                web = Web([urls[node]] if node else list(urls.values()), _CALL_SECONDS)
                cleanup.push_async_callback(web.close)
                return cast(AsyncClient, Gateway(web, round.against is Subject.ETCD_SERIALIZABLE))

            await links.listen(cleanup)
            await asyncio.to_thread(members.start)
            random, admin = round.random("workload"), connect("", None)
            workload = _Register(Stage(round.mode, links.nodes, random, recorder, admin, connect))
            try:
                await conduct(workload, cast(Target, links), round.plan(), round.random("faults"))
            except Unavailable as error:
                return workload, [Violation("no-progress", str(error), ())]
            return workload, []
