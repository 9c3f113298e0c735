"""`kvstore namespace` and `kvstore table`."""

import json
from typing import Annotated, Any

import typer

from kvstore.cli.options import AsJson, TableName, command_group, with_client
from kvstore.cli.output import note, print_table
from kvstore_client import Client

namespace = command_group("Create, list and drop namespaces, and rotate their tokens.")
table = command_group("Create, list and drop tables.")

NamespaceName = Annotated[str, typer.Argument(metavar="NAME")]


@namespace.command("create")
@with_client
def create_namespace(client: Client, name: NamespaceName) -> None:
    """Create a namespace and print its token."""
    print(client.create_namespace(name), flush=True)
    note(f"Created {name}. Keep its token: it cannot be shown again.")


@namespace.command("rotate")
@with_client
def rotate_token(client: Client, name: NamespaceName) -> None:
    """Print a new token for a namespace, and revoke the old one."""
    print(client.rotate_token(name))


@namespace.command("list")
@with_client
def list_namespaces(client: Client, as_json: AsJson = False) -> None:
    """List the namespaces that the token reaches."""
    names = client.list_namespaces()
    for line in [json.dumps(names)] if as_json else names:
        print(line)


@namespace.command("drop")
@with_client
def drop_namespace(
    client: Client,
    name: NamespaceName,
    force: Annotated[
        bool, typer.Option("--force", help="Drop its tables, topics and unfinished workflows too.")
    ] = False,
) -> None:
    """Drop an empty namespace and revoke its tokens."""
    client.drop_namespace(name, force=force)
    note(f"Dropped {name}.")


@table.command("create")
@with_client
def create_table(
    client: Client,
    name: TableName,
    mode: Annotated[str, typer.Option(help="strong, eventual or quorum.")] = "strong",
    cache_ttl: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long clients cache an eventual table's reads."),
    ] = None,
    keep_conflicts: Annotated[
        bool, typer.Option("--keep-conflicts", help="Keep an eventual table's concurrent values.")
    ] = False,
    exist_ok: Annotated[
        bool, typer.Option("--exist-ok", help="Accept a table that has these same settings.")
    ] = False,
) -> None:
    """Create a table."""
    settings: dict[str, Any] = {} if cache_ttl is None else {"cache_ttl": cache_ttl}
    if keep_conflicts:
        settings["conflicts"] = "keep"
    create = client.ensure_table if exist_ok else client.create_table
    info = create(name, mode, **settings)
    note(f"{info.name} is ready, in mode {info.mode}.")


@table.command("list")
@with_client
def list_tables(
    client: Client,
    only: Annotated[str | None, typer.Argument(metavar="NAMESPACE")] = None,
    as_json: AsJson = False,
) -> None:
    """List the tables that the token reaches."""
    tables = client.list_tables(only)
    if as_json:
        fields = ("name", "mode", "settings")
        print(json.dumps([{field: getattr(info, field) for field in fields} for info in tables]))
    else:
        rows = [(info.name, info.mode, _settings_text(info.settings)) for info in tables]
        print_table(["TABLE", "MODE", "SETTINGS"], rows)


@table.command("drop")
@with_client
def drop_table(client: Client, name: TableName) -> None:
    """Drop a table and all that it holds."""
    client.drop_table(name)
    note(f"Dropped {name}.")


@table.command("grant")
@with_client
def grant(
    client: Client,
    name: TableName,
    reader: Annotated[str | None, typer.Argument(metavar="[NAMESPACE]")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the grant back.")] = False,
) -> None:
    """Let another namespace read a table, and list those that may."""
    if revoke and reader is None:
        raise typer.BadParameter("--revoke needs a NAMESPACE")
    if reader is not None:
        (client.revoke if revoke else client.grant)(name, reader)
    print_table(["READER"], [[each] for each in client.list_grants(name)])


def _settings_text(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())
