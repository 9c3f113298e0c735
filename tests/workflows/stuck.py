"""Steps served on the shared cluster, and a saga of theirs that needs attention."""

import pytest

from kvstore_client import Client
from kvstore_client.workflows import StepFailed


@pytest.fixture
def workers(namespace):
    """`echo` succeeds and its first compensation fails. `refuse` refuses."""
    with Client(namespace.url, timeout=30) as kv:
        echo = kv.step(f"{namespace.name}.echo", max_attempts=1)
        refuse = kv.step(f"{namespace.name}.refuse")
        troubles = [OSError("the bank is \x1b[31mclosed")]
        echo.action(lambda command, tx: [command.input, command.argument])

        @echo.compensate
        def fail_once(command, tx):
            if troubles:
                raise troubles.pop()

        @refuse.action
        def out_of_stock(command, tx):
            raise StepFailed("out of stock")

        with echo, refuse:
            yield kv


@pytest.fixture
def stuck_saga(namespace, workers):
    plan = [f"{namespace.name}.echo", f"{namespace.name}.refuse"]
    saga = workers.saga(f"{namespace.name}.o/1", plan)
    assert saga.wait(60).status == "needs_attention"
    return saga.name
