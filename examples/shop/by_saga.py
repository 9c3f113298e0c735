"""An orchestrated saga: each step commits by itself, and a refusal undoes the earlier ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from business import LEDGERS, Order, mark

from kvstore_client import Client


def place(kv: Client, order: Order) -> None:
    steps = ["order.open", "payment.take", "stock.take", "delivery.take", "order.close"]
    kv.saga(f"order.{order['id']}", steps, order).wait()


@contextmanager
def serve(kv: Client, service: str) -> Iterator[None]:
    if service == "order":
        opening, closing = kv.step("order.open"), kv.step("order.close")
        opening.action(lambda command, tx: mark(command.input, tx, "pending"))
        opening.compensate(lambda command, tx: mark(command.input, tx, "cancelled"))
        closing.action(lambda command, tx: mark(command.input, tx, "complete"))
        with opening, closing:
            yield
    else:
        step, ledger = kv.step(f"{service}.take", callers=["order"]), LEDGERS[service]
        step.action(lambda command, tx: ledger.take(command.input, tx))
        step.compensate(lambda command, tx: ledger.give_back(command.input, tx))
        with step:
            yield
