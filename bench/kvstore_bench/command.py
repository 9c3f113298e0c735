"""`kvstore bench`. The harness is imported only when it runs, so that `--help` stays quick."""

import signal
from pathlib import Path
from typing import Annotated

import typer

_FAILED, _BAD_INPUT = 1, 2


def bench(
    rows: Annotated[
        list[str] | None,
        typer.Argument(
            help="Rows by name, first word or glob, such as put or '*-256'. All if none."
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0.05, max=3600, help="The length of one run. wrk rounds it up.")
    ] = 3.0,
    runs: Annotated[int, typer.Option(min=1, help="Runs on each side; the median counts.")] = 3,
    keys: Annotated[int, typer.Option(min=1, max=1_000_000, help="Keys stored.")] = 10_000,
    directory: Annotated[
        Path,
        typer.Option(
            "--dir",
            exists=True,
            file_okay=False,
            writable=True,
            help="Where the temporary clusters go. On a RAM disk, fsync would cost nothing.",
        ),
    ] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="One JSON line for each row.")] = False,
    list_rows: Annotated[bool, typer.Option("--list", help="Name the rows, and stop.")] = False,
) -> None:
    """Measure kvstore beside its peers, on clusters that this starts and removes.

    Exits 1 if a row had errors or could not run. A missed target is only reported.
    """
    from kvstore_bench import report
    from kvstore_bench.rows import Method, require_installed, select
    from kvstore_bench.systems import BenchError

    try:
        chosen = select(rows or [])
        if list_rows:
            typer.echo("\n".join(f"{row.name:<18}{row.title}" for row in chosen))
            return
        require_installed(chosen)
    except BenchError as error:
        typer.echo(f"kvstore: {error}", err=True)
        raise typer.Exit(_BAD_INPUT) from None

    # The nodes would outlive us, so these must unwind as Ctrl-C does.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    method, results = Method(seconds, runs, keys, directory.absolute()), []
    for row in chosen:
        typer.echo(f"{row.name}: {row.title} ...", err=True)
        try:
            results.append(row.measure(method))
        except Exception as error:  # a peer's library raises its own, and other rows may yet run
            typer.echo(f"kvstore: {row.name} failed: {type(error).__name__}: {error}", err=True)
        else:
            if as_json:
                typer.echo(report.as_json(results[-1]))
    if not as_json:
        report.print_table(results)
    if len(results) < len(chosen) or any(result.errors for result in results):
        raise typer.Exit(_FAILED)
