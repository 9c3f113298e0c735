"""`kvstore workflow`: showing distributed transactions, and attending to stuck ones."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from kvstore.api.json_values import to_json
from kvstore.cli.options import AsJson, command_group, with_client
from kvstore.cli.output import note, print_json, print_table, printable
from kvstore_client import Client
from kvstore_client.chains import ChainEvent, ChainInfo
from kvstore_client.errors import WorkflowNotFound
from kvstore_client.workflows import Only, WorkflowInfo

workflow = command_group("List and show sagas and other workflows, and attend to stuck ones.")

Id = Annotated[str, typer.Argument(metavar="ID", help="NAMESPACE.TEXT")]
OneStep = Annotated[str | None, typer.Option(help="Only this step, not each that is stuck.")]
Note = Annotated[str, typer.Option("--note", help="Kept in the workflow's history.")]


@workflow.command("list")
@with_client
def list_workflows(
    client: Client,
    namespace: Annotated[str | None, typer.Argument(metavar="[NAMESPACE]")] = None,
    only: Annotated[Only, typer.Option(help="Which to list.")] = "all",
    as_json: AsJson = False,
) -> None:
    """List the orchestrated workflows that the token reaches."""
    found = list(client.list_workflows(namespace, only=only))
    if as_json:
        print_json(to_json([each._asdict() for each in found]))
    else:
        rows = [(each.name, each.kind, each.status, f"{each.age:.0f} s") for each in found]
        print_table(("ID", "KIND", "STATUS", "AGE"), rows)


@workflow.command("show")
@with_client
def show(client: Client, name: Id, as_json: AsJson = False) -> None:
    """Show a workflow's steps and history, or a choreographed saga's chain of events."""
    info: WorkflowInfo | ChainInfo
    try:
        info = client.workflow(name).info()
    except WorkflowNotFound as no_workflow:
        try:
            info = client.chain(name)
        except WorkflowNotFound:
            raise no_workflow from None
    if as_json:
        print_json(to_json(info))
    elif isinstance(info, ChainInfo):
        print(printable(f"{info.name}: choreography, {info.status}"))
        print_table(("TIME", "EVENT", "STATE", "GROUPS"), list(_chain_rows(info)))
    else:
        _print_workflow(info)


@workflow.command("retry")
@with_client
def retry(client: Client, name: Id, step: OneStep = None, remark: Note = "") -> None:
    """Send a stuck confirmation or compensation again."""
    client.workflow(name).retry(step, note=remark)
    note(f"Retrying {name}.")


@workflow.command("resolve")
@with_client
def resolve(client: Client, name: Id, step: OneStep = None, remark: Note = "") -> None:
    """Record that a stuck confirmation or compensation was done by hand, and go on."""
    client.workflow(name).resolve(step, note=remark)
    note(f"Resolved {name}.")


def _print_workflow(info: WorkflowInfo) -> None:
    print(printable(f"{info.name}: {info.kind}, {info.status}"))
    steps = [(step.name, step.action, step.ending, step.error) for step in info.steps]
    print_table(("STEP", "ACTION", "ENDING", "ERROR"), steps)
    print()
    events = [(f"{seconds:.3f} s", step, what) for seconds, step, what in info.events]
    print_table(("TIME", "STEP", "EVENT"), events)


def _chain_rows(info: ChainInfo) -> Iterator[tuple[Any, ...]]:
    """Each event is indented under its cause."""
    effects: defaultdict[int | None, list[ChainEvent]] = defaultdict(list)
    for event in info.events:
        effects[event.cause].append(event)

    def under(cause: int | None, indent: str) -> Iterator[tuple[Any, ...]]:
        for event in effects[cause]:
            what = f"{event.topic} #{event.message_id}" if event.topic else "(hidden or dropped)"
            groups = "; ".join(
                f"{group} {state}"
                + (f", {failures} failed" if failures else "")
                + (f": {error}" if error else "")
                for group, (state, failures, error) in event.groups.items()
            )
            yield f"{event.seconds:.3f} s", indent + what, event.state, groups
            yield from under(event.number, indent + "  ")

    return under(None, "")
