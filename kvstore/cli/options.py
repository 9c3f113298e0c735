"""The options that commands share, and how they lead to a cluster."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kvstore_client import Client
from kvstore_client.url import DEFAULT_DIRECTORY, local_cluster_url

Directory = Annotated[Path, typer.Option("--dir", help="The local cluster's directory.")]
ClientDirectory = Annotated[
    Path | None,
    typer.Option("--dir", help=f"The local cluster's directory.  [default: {DEFAULT_DIRECTORY}]"),
]
Url = Annotated[
    str | None,
    typer.Option(help="kvstore://TOKEN@HOST:PORT,... Prefer KVSTORE_URL, which `ps` cannot show."),
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="Each request's deadline.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TableName = Annotated[str, typer.Argument(metavar="TABLE", help="NAMESPACE.TABLE")]


def given_url(url: str | None, directory: Path | None) -> str | None:
    """None means the local cluster. An option outranks the environment."""
    if url is None and directory is None:
        return os.environ.get("KVSTORE_URL") or None
    return url


def connect(url: str | None, directory: Path | None, timeout: float) -> Client:
    url = given_url(url, directory)
    if url is None:
        url = local_cluster_url(directory or DEFAULT_DIRECTORY)
    return Client(url, timeout=timeout)


def command_group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, rich_markup_mode=None)
