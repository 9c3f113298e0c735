"""Two services move money between each other's accounts in shared transactions."""

import contextlib

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Workload
from kvstore_client import Aborted, AsyncClient, Conflict, Unavailable
from kvstore_client.transactions import ISOLATION_LEVELS

_PARTNER = "partner"
_PARTNER_TABLE = f"{_PARTNER}.data"
_ACCOUNTS = ("a", "b", "c")
_OPENING_BALANCE = 20


class Bank(Workload):
    name = "bank"

    async def set_up(self) -> None:
        await super().set_up()
        admin = self.stage.admin
        self._partner_token = await admin.create_namespace(_PARTNER)
        await admin.create_table(_PARTNER_TABLE)
        for table in (TABLE, _PARTNER_TABLE):
            await admin.table(table).put_many(dict.fromkeys(_ACCOUNTS, _OPENING_BALANCE))

    async def step(self, process: Process) -> None:
        if _PARTNER not in process.memory:
            # Perhaps on the other side of a partition from the initiator.
            node = self.random.choice([*self.stage.nodes, None])
            process.memory[_PARTNER] = self.stage.connect(self._partner_token, node)
        if self.random.random() < 0.3:
            await self._audit(process, process.memory[_PARTNER])
        else:
            await self._transfer(process, process.memory[_PARTNER])

    async def finish(self, process: Process) -> None:
        await self._audit(process, process.client, must=True)

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "bank", limits=limits, total=2 * len(_ACCOUNTS) * _OPENING_BALANCE)

    async def _transfer(self, process: Process, partner: AsyncClient) -> None:
        random = self.random
        own, theirs = random.choice(_ACCOUNTS), random.choice(_ACCOUNTS)
        amount, mishap = random.choice((-1, 1)) * random.randint(1, 12), random.random()
        by_reading, call = random.random() < 0.5, random.choice((None, "credit"))
        isolation = random.choice(ISOLATION_LEVELS[2:])

        async def credit(handle: str) -> None:
            part = await partner.join(handle, call)
            if mishap < 0.05:
                return  # it dies inside, having done nothing
            async with part:
                if mishap < 0.1:
                    raise Aborted("the partner fails")
                table = part.table(_PARTNER_TABLE)
                if by_reading and (balance := (await table.get(theirs) or 0) + amount) >= 0:
                    await table.put(theirs, balance)
                else:
                    await table.incr(theirs, amount, min=0)

        with self.attempt(process, "transfer", [own, theirs, amount]):
            async with process.client.transaction(isolation, expect=_PARTNER) as tx:
                await tx.table(TABLE).incr(own, -amount, min=0)
                # The initiator ignores failures and repeats calls, as a careless service would.
                for _ in range(random.choice((0, 1, 1, 1, 1, 1, 2, 2))):
                    with contextlib.suppress(Conflict, Unavailable):
                        await credit(tx.handle)

    async def _audit(self, process: Process, partner: AsyncClient, must: bool = False) -> None:
        with self.attempt(process, "read", must=must) as read:
            async with process.client.transaction() as tx, partner.join(tx.handle) as part:
                read.value = {f"own {key}": await tx.table(TABLE).get(key) for key in _ACCOUNTS}
                async for entry in part.table(_PARTNER_TABLE).scan():
                    read.value[f"their {entry.key}"] = entry.value
