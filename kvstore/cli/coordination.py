"""`kvstore watch` and `kvstore lock`."""

import os
import signal
import subprocess
import sys
from typing import Annotated

import typer

from kvstore.api.json_values import to_json
from kvstore.cli.exits import Exit, Failure, interruptible_once
from kvstore.cli.options import ClientDirectory, TableName, Timeout, Url, connect, with_client
from kvstore.cli.output import print_json
from kvstore_client import Client, LeaseNotFound, Lock
from kvstore_client.client import DEFAULT_TIMEOUT
from kvstore_client.coordination import DEFAULT_TTL
from kvstore_client.watch import parse_position

_CHECK_SECONDS = 0.02
_GRACE_SECONDS = 5.0


@with_client
def watch(
    client: Client,
    table: TableName,
    key: Annotated[str | None, typer.Argument(metavar="[KEY]", help="Only this key.")] = None,
    prefix: Annotated[str, typer.Option(help="Only keys that start with this.")] = "",
    after: Annotated[
        str | None, typer.Option(help="From after this revision, not from now.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many events.")] = None,
) -> None:
    """Print changes as they happen, as one JSON object a line."""
    events = client.table(table).watch(prefix, key=key, after=parse_position(after))
    for count, event in enumerate(events, 1):
        print_json(to_json(event))
        sys.stdout.buffer.flush()
        if count == limit:
            return


def lock(
    name: Annotated[str, typer.Argument(metavar="NAME", help="NAMESPACE.NAME")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    ttl: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long the lock outlives this process.")
    ] = DEFAULT_TTL,
    wait: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Give up after this; 0 only tries.")
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Run a command while holding a lock, and exit as it does.

    The command gets KVSTORE_FENCE and KVSTORE_FENCING_TOKEN. It is ended if the lock is lost.
    """
    with interruptible_once(), connect(url, directory, timeout) as client:
        try:
            with client.lock(name, ttl=ttl, wait=wait) as held:
                code = _run(command, held)
        except LeaseNotFound as error:
            raise Failure(str(error), Exit.CONFLICT) from None
    raise typer.Exit(code if code >= 0 else 128 - code)


def _run(command: list[str], held: Lock) -> int:
    environment = os.environ | {
        "KVSTORE_FENCE": held.fence,
        "KVSTORE_FENCING_TOKEN": str(held.token),
    }
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise Failure(f"cannot run {command[0]}: {error.strerror}", Exit.BAD_INPUT) from None
    try:
        while held.held:
            try:
                return child.wait(_CHECK_SECONDS)
            except subprocess.TimeoutExpired:
                continue
        raise Failure(f"the lock {held.name!r} was lost, so the command was ended", Exit.CONFLICT)
    finally:
        # The lock is released only once the command has gone.
        child.send_signal(signal.SIGTERM)
        try:
            child.wait(_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
