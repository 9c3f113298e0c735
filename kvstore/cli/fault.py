"""`kvstore fault`: breaking a local cluster on purpose."""

from typing import Annotated

import typer

from kvstore.cli.options import Directory, command_group
from kvstore.launcher import LocalCluster
from kvstore_client.url import DEFAULT_DIRECTORY

fault = command_group("Break the local cluster. Network faults need `up --chaos`.")

Nodes = Annotated[list[str], typer.Argument(metavar="NODE...")]
NodesOrAll = Annotated[list[str] | None, typer.Argument(metavar="NODE...", help="By default, all.")]
OneWay = Annotated[bool, typer.Option("--one-way", help="Cut only from left to right.")]


@fault.command()
def partition(
    groups: Annotated[
        list[str],
        typer.Argument(metavar="GROUP...", help="As n1 n2,n3. The rest form one more group."),
    ],
    one_way: OneWay = False,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Silence the links between groups of nodes, in place of any earlier cut."""
    sides = [_names([group]) for group in groups]
    cluster = LocalCluster.open(directory)
    cluster.network.partition(*sides, one_way=one_way)
    rest = [name for name in cluster.ids if name not in _names(groups)]
    print("Partitioned:", " | ".join(",".join(side) for side in [*sides, rest] if side))


@fault.command()
def cut(
    sender: Annotated[str, typer.Argument(metavar="FROM")],
    receiver: Annotated[str, typer.Argument(metavar="TO")],
    one_way: OneWay = False,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Silence the link between two nodes, besides those already cut."""
    LocalCluster.open(directory).network.cut(sender, receiver, one_way=one_way)
    print(f"Cut {sender}{'->' if one_way else '<->'}{receiver}.")


@fault.command()
def delay(
    milliseconds: Annotated[float, typer.Argument(metavar="MS", help="For a round trip.")],
    nodes: NodesOrAll = None,
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Slow the links between these nodes and every other."""
    LocalCluster.open(directory).network.delay(milliseconds, *_names(nodes))
    print(f"A round trip now takes {milliseconds:g} ms more.")


@fault.command()
def reset(nodes: NodesOrAll = None, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Break these nodes' peer connections, once."""
    LocalCluster.open(directory).network.reset(*_names(nodes))
    print("Reset the connections.")


@fault.command()
def heal(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """End every cut, delay and pause. `kvstore up` restarts killed nodes."""
    cluster = LocalCluster.open(directory)
    cluster.heal()
    down = [node.id for node in cluster.nodes if node.pid is None]
    print(f"Healed. `kvstore up` restarts {', '.join(down)}." if down else "Healed.")


@fault.command()
def pause(nodes: Nodes, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Freeze nodes with SIGSTOP."""
    LocalCluster.open(directory).pause(*_names(nodes))
    print(f"Paused {', '.join(_names(nodes))}.")


@fault.command()
def resume(nodes: NodesOrAll = None, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Let paused nodes run again."""
    cluster = LocalCluster.open(directory)
    cluster.resume(*(_names(nodes) or cluster.running()))
    print("Resumed.")


@fault.command()
def kill(nodes: Nodes, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """End nodes with SIGKILL. `kvstore up` restarts them."""
    LocalCluster.open(directory).kill(*_names(nodes))
    print(f"Killed {', '.join(_names(nodes))}.")


def _names(lists: list[str] | None) -> list[str]:
    return [name.strip() for names in lists or () for name in names.split(",")]
