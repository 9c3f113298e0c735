"""`kvstore quota`."""

import json
import re
from dataclasses import asdict
from decimal import Decimal
from typing import Annotated

import typer

from kvstore.cli.options import AsJson, Namespace, command_group, with_client
from kvstore.cli.output import note, print_table
from kvstore_client import Client, Quota
from kvstore_client.sharing import QuotaLimits

quota = command_group("Limit how much a namespace stores, and how often it asks.")

_NONE = "none"
_SIZE = re.compile(r"([0-9]{1,19}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)


@quota.command("set")
@with_client
def set_quota(
    client: Client,
    namespace: Namespace,
    size: Annotated[
        str | None,
        typer.Option("--bytes", metavar="SIZE", help="Such as 500MB or 10GiB, or none."),
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Operations a second, or none.")
    ] = None,
) -> None:
    """Set a namespace's limits. One that is not given stays as it is."""
    limits: QuotaLimits = {}
    if size is not None:
        limits["max_bytes"] = None if size == _NONE else _parse_size(size)
    if rate is not None:
        limits["max_rate"] = None if rate == _NONE else _parse_rate(rate)
    if not limits:
        raise typer.BadParameter("give --bytes, --rate or both")
    client.set_quota(namespace, **limits)
    note(f"Set the quota of {namespace}.")


@quota.command("clear")
@with_client
def clear_quota(client: Client, namespace: Namespace) -> None:
    """Lift a namespace's limits."""
    client.set_quota(namespace, max_bytes=None, max_rate=None)
    note(f"{namespace} has no quota.")


@quota.command("list")
@with_client
def list_quotas(client: Client, as_json: AsJson = False) -> None:
    """List the limits and use of the namespaces that the token reaches."""
    quotas = client.list_quotas()
    if as_json:
        print(json.dumps([asdict(each) for each in quotas]))
    else:
        header = ["NAMESPACE", "STORED", "MAX BYTES", "MAX RATE", "REQUESTS", "THROTTLED", "STATE"]
        print_table(header, [_row(each) for each in quotas])


def _row(of: Quota) -> list[object]:
    state = "full" if of.full else "counting" if of.counting else "ok"
    numbers = (of.stored_bytes, of.max_bytes, of.max_rate, of.requests, of.throttled)
    return [of.namespace, *("-" if number is None else number for number in numbers), state]


def _parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text)
    if found is None:
        raise typer.BadParameter(f"{text!r:.80} is not a size, such as 500MB or 10GiB")
    number, prefix, binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def _parse_rate(text: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", text):
        raise typer.BadParameter(f"{text!r:.80} is not a whole number of operations a second")
    return int(text)
