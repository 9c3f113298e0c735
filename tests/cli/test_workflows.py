import json

import pytest

from tests.workflows.stuck import stuck_saga, workers

__all__ = ["stuck_saga", "workers"]


@pytest.mark.parametrize("remedy", ["retry", "resolve"])
def test_a_stuck_saga_is_found_explained_and_attended_to(run, admin, namespace, stuck_saga, remedy):
    url = ("--url", namespace.url)
    [line] = run("workflow", "list", "--only", "needs_attention", *url).lines
    assert line.split("\t")[:3] == [stuck_saga, "saga", "needs_attention"]
    shown = run("workflow", "show", stuck_saga, *url).out.decode()
    assert "out of stock" in shown and "the bank is \\u001b[31mclosed" in shown

    run("workflow", remedy, stuck_saga, "--note", "ticket 7", *url)
    admin.workflow(stuck_saga).wait(60)
    info = json.loads(run("workflow", "show", stuck_saga, "--json", *url).out)
    assert info["status"] == "compensated" and "ticket 7" in str(info["events"])
    assert json.loads(run("workflow", "list", "--only", "unfinished", "--json", *url).out) == []


def test_show_draws_a_chain_and_says_where_it_stalled(run, admin, namespace):
    placed, paid = (f"{namespace.name}.{name}" for name in ("placed", "paid"))
    for name in (placed, paid):
        admin.create_topic(name)
    pay, ship = admin.topic(placed).subscribe("pay"), admin.topic(paid).subscribe("ship")
    admin.topic(placed).publish(1, chain=f"{namespace.name}.o/1")
    [message] = pay.receive(wait=30)
    admin.topic(paid).publish(2, headers=message.headers)
    message.ack()
    ship.receive(wait=30)[0].reject("no van")

    title, *rows = run("workflow", "show", f"{namespace.name}.o/1", "--url", namespace.url).lines
    assert title.endswith("choreography, stalled")
    first, second = (row.split("\t") for row in rows)
    assert first[1].startswith(placed) and second[1].startswith(f"  {paid}")
    assert second[2:] == ["dead", f"{namespace.name}.ship dead, 1 failed: no van"]
