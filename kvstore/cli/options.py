"""The options that commands share, and how they lead to a cluster."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kvstore_client import AsyncClient, Client
from kvstore_client.client import DEFAULT_TIMEOUT
from kvstore_client.url import DEFAULT_DIRECTORY, local_cluster_url

Directory = Annotated[Path, typer.Option("--dir", help="The local cluster's directory.")]
ClientDirectory = Annotated[
    Path | None,
    typer.Option("--dir", help=f"The local cluster's directory.  [default: {DEFAULT_DIRECTORY}]"),
]
Url = Annotated[
    str | None,
    typer.Option(help="kvstore[s]://TOKEN@HOST,... Prefer KVSTORE_URL, which `ps` cannot show."),
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="Each request's deadline.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
IdempotencyKey = Annotated[
    str | None, typer.Option(help="Running the command again with the same one applies it once.")
]
Namespace = Annotated[str, typer.Argument(metavar="NAMESPACE")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="NAMESPACE.TABLE")]


def given_url(url: str | None, directory: Path | None) -> str | None:
    """None means the local cluster. An option outranks the environment."""
    if url is None and directory is None:
        return os.environ.get("KVSTORE_URL") or None
    return url


def _chosen_url(url: str | None, directory: Path | None) -> str:
    url = given_url(url, directory)
    return local_cluster_url(directory or DEFAULT_DIRECTORY) if url is None else url


def connect(url: str | None, directory: Path | None, timeout: float) -> Client:
    return Client(_chosen_url(url, directory), timeout=timeout)


def connect_async(url: str | None, directory: Path | None, timeout: float) -> AsyncClient:
    return AsyncClient(_chosen_url(url, directory), timeout=timeout)


def with_client(function: Callable[..., None]) -> Callable[..., None]:
    """A command of `function(client, ...)`, with the options that lead to a cluster."""

    def run(
        *,
        timeout: Timeout = DEFAULT_TIMEOUT,
        url: Url = None,
        directory: ClientDirectory = None,
        **arguments: Any,
    ) -> None:
        with connect(url, directory, timeout) as client:
            function(client, **arguments)

    _, *own = inspect.signature(function).parameters.values()
    *shared, _ = inspect.signature(run).parameters.values()
    run.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    run.__doc__ = function.__doc__
    return run


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, rich_markup_mode=None)
