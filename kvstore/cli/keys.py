"""`kvstore put`, `get`, `delete`, `incr` and `scan`. Values go in and come out as JSON."""

import re
import sys
from typing import Annotated, Any

import typer

from kvstore.api.json_values import to_json
from kvstore.cli.exits import Exit, Failure
from kvstore.cli.options import IdempotencyKey, TableName, with_client
from kvstore.cli.output import print_json
from kvstore.cli.values import read_value
from kvstore_client import Client, Entry, Invalid
from kvstore_client.arguments import ANY_REVISION
from kvstore_client.sessions import ReadLevel

Key = Annotated[str, typer.Argument(metavar="KEY")]
Ttl = Annotated[float | None, typer.Option(metavar="SECONDS", help="Expire the key after this.")]
IfRevision = Annotated[int | None, typer.Option(help="Only if the key is at this revision.")]
IfExists = Annotated[bool, typer.Option("--if-exists", help="Only if the key exists.")]
Read = Annotated[
    ReadLevel | None, typer.Option(help="By default the strongest that the table's mode offers.")
]

_OPTION = re.compile(r"--?[A-Za-z]")


@with_client
def put(
    client: Client,
    table: TableName,
    key: Key,
    value: Annotated[
        str,
        typer.Argument(
            metavar="VALUE", help="JSON, or a plain word for a string. - reads standard input."
        ),
    ] = "-",
    text: Annotated[bool, typer.Option("--text", help="Store it as a string, unparsed.")] = False,
    as_bytes: Annotated[bool, typer.Option("--bytes", help="Store it as bytes.")] = False,
    ttl: Ttl = None,
    keep_ttl: Annotated[bool, typer.Option("--keep-ttl", help="Keep the key's TTL.")] = False,
    if_revision: IfRevision = None,
    if_absent: Annotated[bool, typer.Option("--if-absent", help="Only if it is new.")] = False,
    if_exists: IfExists = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Store a value and print its revision."""
    _refuse_unknown_options(key, value)
    revision = client.table(table).put(
        key,
        read_value(value, text, as_bytes),
        ttl=ttl,
        keep_ttl=keep_ttl,
        if_revision=ANY_REVISION if if_revision is None else if_revision,
        if_absent=if_absent,
        if_exists=if_exists,
        idempotency_key=idempotency_key,
    )
    print(revision)


@with_client
def get(
    client: Client,
    table: TableName,
    key: Key,
    raw: Annotated[
        bool, typer.Option("--raw", help="Write a string or bytes exactly as stored.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the entry: key, value, revision and TTL.")
    ] = False,
    read: Read = None,
) -> None:
    """Print a key's value as JSON. Exits 1 if there is none."""
    if raw and as_json:
        raise Invalid("choose one of --raw and --json")
    entry = client.table(table).entry(key, read=read)
    if entry is None:
        raise Failure(f"{table} has no key {key!r}", Exit.FAILED)
    if raw and isinstance(entry.value, str | bytes):
        _write_raw(entry.value)
    else:
        print_json(_entry_json(entry) if as_json else to_json(entry.value))


@with_client
def delete(
    client: Client,
    table: TableName,
    key: Key,
    if_revision: IfRevision = None,
    if_exists: IfExists = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Delete a key. A key that is absent already is no error."""
    client.table(table).delete(
        key,
        if_revision=ANY_REVISION if if_revision is None else if_revision,
        if_exists=if_exists,
        idempotency_key=idempotency_key,
    )


@with_client
def incr(
    client: Client,
    table: TableName,
    key: Key,
    by: Annotated[int, typer.Argument(metavar="BY", help="May be negative.")] = 1,
    least: Annotated[int | None, typer.Option("--min", help="Refuse to go below this.")] = None,
    most: Annotated[int | None, typer.Option("--max", help="Refuse to go above this.")] = None,
    ttl: Ttl = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Add to a counter that starts at 0, and print it."""
    _refuse_unknown_options(key)
    counters = client.table(table)
    print(counters.incr(key, by, ttl=ttl, min=least, max=most, idempotency_key=idempotency_key))


@with_client
def scan(
    client: Client,
    table: TableName,
    prefix: Annotated[str, typer.Option(help="Only keys that start with this.")] = "",
    start: Annotated[str | None, typer.Option(help="From this key.")] = None,
    end: Annotated[str | None, typer.Option(help="Up to, but without, this key.")] = None,
    after: Annotated[str | None, typer.Option(help="Resume past this key.")] = None,
    limit: Annotated[int | None, typer.Option(help="At most this many entries.")] = None,
    reverse: Annotated[bool, typer.Option("--reverse", help="Last key first.")] = False,
    read: Read = None,
) -> None:
    """Print entries in key order, as one JSON object a line."""
    for entry in client.table(table).scan(
        prefix, start=start, end=end, after=after, limit=limit, reverse=reverse, read=read
    ):
        print_json(_entry_json(entry))


def _refuse_unknown_options(*arguments: str) -> None:
    """The parser lets them through here, for the sake of negative numbers."""
    for argument in arguments:
        if _OPTION.match(argument) and argument not in _after_separator():
            name = argument.partition("=")[0]
            raise Invalid(f"no such option: {name}; put -- before an argument that starts with -")


def _after_separator() -> list[str]:
    return sys.argv[sys.argv.index("--") :] if "--" in sys.argv else []


def _write_raw(value: str | bytes) -> None:
    if sys.stdout.isatty():
        raise Invalid("--raw could send control codes to the terminal: pipe or redirect it")
    sys.stdout.buffer.write(value.encode() if isinstance(value, str) else value)


def _entry_json(entry: Entry[Any]) -> bytes:
    fields = {"key": entry.key, "value": entry.value, "revision": entry.revision}
    return to_json(fields if entry.ttl is None else fields | {"ttl": round(entry.ttl, 3)})
