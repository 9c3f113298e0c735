"""`kvstore namespace` and `kvstore table`."""

import json
from typing import Annotated, Any

import typer

from kvstore.cli.options import (
    AsJson,
    ClientDirectory,
    TableName,
    Timeout,
    Url,
    command_group,
    connect,
)
from kvstore.cli.output import note, print_table
from kvstore_client.client import DEFAULT_TIMEOUT

namespace = command_group("Create, list and drop namespaces, and rotate their tokens.")
table = command_group("Create, list and drop tables.")

NamespaceName = Annotated[str, typer.Argument(metavar="NAME")]


@namespace.command("create")
def create_namespace(
    name: NamespaceName,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Create a namespace and print its token."""
    with connect(url, directory, timeout) as client:
        print(client.create_namespace(name), flush=True)
    note(f"Created {name}. Keep its token: it cannot be shown again.")


@namespace.command("rotate")
def rotate_token(
    name: NamespaceName,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Print a new token for a namespace, and revoke the old one."""
    with connect(url, directory, timeout) as client:
        print(client.rotate_token(name))


@namespace.command("list")
def list_namespaces(
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """List the namespaces that the token reaches."""
    with connect(url, directory, timeout) as client:
        names = client.list_namespaces()
    for line in [json.dumps(names)] if as_json else names:
        print(line)


@namespace.command("drop")
def drop_namespace(
    name: NamespaceName,
    force: Annotated[bool, typer.Option("--force", help="Drop its tables too.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Drop an empty namespace and revoke its token."""
    with connect(url, directory, timeout) as client:
        client.drop_namespace(name, force=force)
    note(f"Dropped {name}.")


@table.command("create")
def create_table(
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
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Create a table."""
    settings: dict[str, Any] = {} if cache_ttl is None else {"cache_ttl": cache_ttl}
    if keep_conflicts:
        settings["conflicts"] = "keep"
    with connect(url, directory, timeout) as client:
        create = client.ensure_table if exist_ok else client.create_table
        info = create(name, mode, **settings)
    note(f"{info.name} is ready, in mode {info.mode}.")


@table.command("list")
def list_tables(
    only: Annotated[str | None, typer.Argument(metavar="NAMESPACE")] = None,
    as_json: AsJson = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """List the tables that the token reaches."""
    with connect(url, directory, timeout) as client:
        tables = client.list_tables(only)
    rows = [(info.name, info.mode, info.settings) for info in tables]
    if as_json:
        print(
            json.dumps([dict(zip(("name", "mode", "settings"), row, strict=True)) for row in rows])
        )
    else:
        cells = [(name, mode, _settings_text(settings)) for name, mode, settings in rows]
        print_table(["TABLE", "MODE", "SETTINGS"], cells)


@table.command("drop")
def drop_table(
    name: TableName,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Drop a table and all that it holds."""
    with connect(url, directory, timeout) as client:
        client.drop_table(name)
    note(f"Dropped {name}.")


def _settings_text(settings: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings.items())


@table.command("grant")
def grant(
    name: TableName,
    reader: Annotated[str | None, typer.Argument(metavar="[NAMESPACE]")] = None,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the grant back.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Let another namespace read a table, and list those that may."""
    if revoke and reader is None:
        raise typer.BadParameter("--revoke needs a NAMESPACE")
    with connect(url, directory, timeout) as client:
        if reader is not None:
            (client.revoke if revoke else client.grant)(name, reader)
        print_table(["READER"], [[each] for each in client.list_grants(name)])
