"""`kvstore serve`: one node in the foreground."""

from pathlib import Path
from typing import Annotated

import typer

from kvstore.cli.exits import Failure


def serve(config: Annotated[Path, typer.Option(help="The node's TOML file.")]) -> None:
    """Run one node, for production."""
    from kvstore.runtime import serve as runtime
    from kvstore.runtime.config import load_config

    try:
        runtime.serve(load_config(config))
    except runtime.StartupError as error:
        raise Failure(str(error)) from None
