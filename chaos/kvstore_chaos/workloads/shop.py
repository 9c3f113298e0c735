"""Orders placed by shared transaction, saga, choreography and TCC, while services are killed."""

import asyncio
import contextlib

from kvstore_chaos.checkers import Limits, Verdict, check
from kvstore_chaos.history import History
from kvstore_chaos.workloads.base import TABLE, Process, Stage, Workload, within
from kvstore_chaos.workloads.shop_services import (
    LISTENS_TO,
    ORDER,
    SUPPLIERS,
    Order,
    Service,
    mark,
    move,
)
from kvstore_client import Aborted, AsyncClient, Unavailable
from kvstore_client.errors import WorkflowNotFound
from kvstore_client.workflows import Step

_WAYS = ("transaction", "saga", "choreography", "tcc")
_OPENING = {"scarce": 3} | {f"ample{number}": 10**6 for number in range(5)}
_PLANS = {
    "saga": [
        [f"{ORDER}.open"],
        ["payment.take"],
        ["stock.take", "delivery.courier"],
        ["delivery.take"],
        [f"{ORDER}.close"],
    ],
    "tcc": [[f"{ORDER}.open", "delivery.courier", *(f"{each}.hold" for each in SUPPLIERS)]],
}
_OUTCOMES = {"completed": "complete", "compensated": "cancelled"}
_PATIENCE_SECONDS = 0.5
_DRAIN_SECONDS = 60


class Shop(Workload):
    name = "shop"

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._services: dict[str, Service] = {}
        self._choreographed: list[str] = []

    async def set_up(self) -> None:
        await super().set_up()
        admin, tokens = self.stage.admin, {ORDER: self.token}
        for name in SUPPLIERS:
            tokens[name] = await admin.create_namespace(name)
            await admin.create_table(f"{name}.ledger")
            await admin.table(f"{name}.ledger").put_many(_OPENING)
        for name, topics in LISTENS_TO.items():
            self._services[name] = Service(self.stage, name, tokens[name])
            for topic in topics:
                await admin.create_topic(topic)
                await admin.topic(topic).grant(name)
        await self._start_all()

    async def step(self, process: Process) -> None:
        choice = self.random.random()
        if choice < 0.05:
            await self.random.choice(list(self._services.values())).kill()
        elif choice < 0.5 and (down := [s for s in self._services.values() if s.client is None]):
            await self.random.choice(down).start(self.random.choice([*self.stage.nodes, None]))
        else:
            await self._place(process, self.random.choice(_WAYS))

    async def finish(self, process: Process) -> None:
        admin, unfinished = process.client, list[str]()

        async def drained() -> bool:
            unfinished[:] = [each.name async for each in admin.list_workflows(only="unfinished")]
            topics = await admin.list_topics()
            unfinished.extend(f"a message of {topic.name}" for topic in topics if topic.messages)
            return not unfinished

        await self._start_all()
        await within(_DRAIN_SECONDS, drained)
        for service in self._services.values():
            await service.kill()
        with self.attempt(process, "read", must=True) as read:
            read.value = {
                "opening": dict.fromkeys(SUPPLIERS, _OPENING),
                "orders": await _contents(admin, TABLE),
                "ledgers": {name: await _contents(admin, f"{name}.ledger") for name in SUPPLIERS},
                "couriers": self._services["delivery"].couriers,
                "unfinished": unfinished,
                "traced": await self._traced(admin),
            }

    def check(self, history: History, limits: Limits) -> Verdict:
        return check(history, "shop", limits=limits)

    async def _start_all(self) -> None:
        async def all_up() -> bool:
            services = self._services.values()
            return all(await asyncio.gather(*(service.start(None) for service in services)))

        if not await within(_DRAIN_SECONDS, all_up):
            raise Unavailable("the shop's services could not start")

    async def _place(self, process: Process, way: str) -> None:
        client, random, order_id = process.client, self.random, f"o{self.unique()}"
        needs = {name: [random.choice(list(_OPENING)), random.randint(1, 3)] for name in SUPPLIERS}
        order, name = {"id": order_id, "way": way, "needs": needs}, f"{ORDER}.{order_id}"
        workflow = None
        with self.attempt(process, "place", order, key=order_id):
            if way == "transaction":
                await self._transact(client, order)
            elif way == "choreography":
                self._choreographed.append(order_id)
                async with client.transaction(lifetime=2) as tx:
                    await mark("pending")(order, tx)
                    await tx.publish(f"{ORDER}.done", order, chain=name)
            else:
                timeout = random.choice((0.3, 1, 10))
                plan = [[Step(each, timeout=timeout) for each in stage] for stage in _PLANS[way]]
                workflow = await (client.saga if way == "saga" else client.tcc)(name, plan, order)
        if workflow is not None:
            with self.attempt(process, "outcome", key=order_id) as told:
                told.value = _OUTCOMES.get((await workflow.wait(_PATIENCE_SECONDS)).status)

    async def _transact(self, client: AsyncClient, order: Order) -> None:
        async with client.transaction(lifetime=2, expect=SUPPLIERS) as tx:
            await mark("complete")(order, tx)
            for name in SUPPLIERS:
                if (supplier := self._services[name].client) is None:
                    raise Aborted(f"{name} is down")
                async with supplier.join(tx.handle) as part:
                    await move(name, None, "used")(order, part)

    async def _traced(self, admin: AsyncClient) -> list[str]:
        """A chain is whole if each event caused the next, up to one that ends the order."""
        listed = [each async for each in admin.list_workflows()]
        traced = [each.name.partition(".")[2] for each in listed if each.status in _OUTCOMES]
        for order_id in self._choreographed:
            with contextlib.suppress(WorkflowNotFound):
                events = (await admin.chain(f"{ORDER}.{order_id}")).events
                linked = [event.cause for event in events] == [None, *range(len(events) - 1)]
                if linked and events[-1].topic in LISTENS_TO[ORDER]:
                    traced.append(order_id)
        return traced


async def _contents(client: AsyncClient, table: str) -> dict[str, object]:
    return {entry.key: entry.value async for entry in client.table(table).scan()}
