"""`kvstore token` and `kvstore audit`."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated

import typer

from kvstore.cli.options import AsJson, Namespace, command_group, with_client
from kvstore.cli.output import note, print_table
from kvstore_client import AuditEntry, Client, TokenInfo

token = command_group("Create, list and revoke a namespace's named tokens.")

TokenName = Annotated[str, typer.Argument(metavar="NAME")]


@token.command("create")
@with_client
def create_token(
    client: Client,
    namespace: Namespace,
    name: TokenName,
    read_only: Annotated[bool, typer.Option("--read-only", help="It can change nothing.")] = False,
) -> None:
    """Print a further token for a namespace."""
    print(client.create_token(namespace, name, read_only=read_only), flush=True)
    note(f"Created {namespace}/{name}. Keep it: it cannot be shown again.")


@token.command("list")
@with_client
def list_tokens(client: Client, namespace: Namespace, as_json: AsJson = False) -> None:
    """List a namespace's tokens by name."""
    tokens = client.list_tokens(namespace)
    if as_json:
        print(json.dumps([asdict(each) for each in tokens]))
    else:
        print_table(["NAME", "ACCESS"], [(each.name, _access(each)) for each in tokens])


@token.command("revoke")
@with_client
def revoke_token(client: Client, namespace: Namespace, name: TokenName) -> None:
    """Revoke a named token, on open connections too."""
    client.revoke_token(namespace, name)
    note(f"Revoked {namespace}/{name}.")


@token.command("whoami")
@with_client
def whoami(client: Client, as_json: AsJson = False) -> None:
    """Show what the token in use is."""
    own = client.whoami()
    if as_json:
        print(json.dumps(asdict(own)))
    else:
        print("admin" if own.admin else f"{own.namespace}/{own.name} {_access(own)}")


@with_client
def audit(
    client: Client,
    limit: Annotated[int, typer.Option(help="How many of the latest entries.")] = 100,
    before: Annotated[
        int | None, typer.Option(metavar="NUMBER", help="Only entries before this one.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the latest administrative actions, oldest first."""
    entries = client.audit(limit=limit, before=before)[::-1]
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries]))
    else:
        header = ["NUMBER", "TIME", "ACTOR", "ACTION", "OUTCOME", "ARGUMENTS"]
        print_table(header, [_row(entry) for entry in entries])


def _access(info: TokenInfo) -> str:
    return "read-only" if info.read_only else "read-write"


def _row(entry: AuditEntry) -> tuple[object, ...]:
    time = datetime.fromtimestamp(entry.time_ms / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    arguments = " ".join(
        f"{name}={json.dumps(value, ensure_ascii=False, separators=(',', ':'))}"
        for name, value in entry.arguments.items()
        if value not in (None, {})
    )
    return entry.number, time, entry.actor, entry.action, entry.outcome, arguments
