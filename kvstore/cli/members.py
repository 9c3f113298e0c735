"""`kvstore member`: each command asks for one change, and follows it to its end."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import typer

from kvstore.cli.exits import Exit, Failure
from kvstore.cli.options import (
    AsJson,
    ClientDirectory,
    Url,
    command_group,
    given_url,
    with_client,
)
from kvstore.cli.output import note, print_table
from kvstore.launcher import LocalCluster
from kvstore.launcher.layout import check_node_id
from kvstore_client import Client, Conflict, Invalid, NewNode, NotFound, OutcomeUnknown, Unavailable
from kvstore_client.url import DEFAULT_DIRECTORY, resolve

member = command_group("List, add, remove and replace the cluster's nodes.")

_POLL_SECONDS = 0.1
_REPORT_EVERY_SECONDS = 5.0
_PROBE_SECONDS = 3.0

Old = Annotated[str, typer.Argument(metavar="ID", help="The member to remove.")]
New = Annotated[
    str | None,
    typer.Argument(metavar="[NEW_ID]", help="The new node. A local cluster picks a name itself."),
]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Its port for clients.")]
Peer = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Its port for other nodes.")]
Dead = Annotated[
    bool,
    typer.Option("--dead", help="It is gone, with any eventual writes that only it holds."),
]


@member.command("list")
@with_client
def list_members(client: Client, as_json: AsJson = False) -> None:
    """List the members, and any change in progress."""
    listed = client.list_members()
    if as_json:
        print(json.dumps(listed))
        return
    change = listed["change"] or {}
    roles = {change.get("joining"): "joining", change.get("leaving"): "leaving"}
    rows = [
        (name, each["address"], each["peer"], roles.get(name, "voter"))
        for name, each in listed["members"].items()
    ]
    print_table(("ID", "ADDRESS", "PEER", "ROLE"), rows)


@member.command()
def add(
    new: New = None,
    address: Address = None,
    peer: Peer = None,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Add a node that is running. It votes once it has copied the data."""
    with _Cluster(url, directory) as cluster:
        cluster.change(_Wanted(new, address, peer), None, False)


@member.command()
def remove(
    old: Old, dead: Dead = False, url: Url = None, directory: ClientDirectory = None
) -> None:
    """Remove a node, once it has handed over its writes. It then stops by itself."""
    with _Cluster(url, directory) as cluster:
        cluster.change(None, old, dead)


@member.command("replace")
def replace_member(
    old: Old,
    new: New = None,
    address: Address = None,
    peer: Peer = None,
    dead: Dead = False,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Add one node and remove another, as one change."""
    with _Cluster(url, directory) as cluster:
        cluster.change(_Wanted(new, address, peer), old, dead)


@member.command()
def cancel(url: Url = None, directory: ClientDirectory = None) -> None:
    """Give up a change whose new members do not vote yet."""
    with _Cluster(url, directory) as cluster:
        cluster.client.cancel_member_change()
        cluster.dismiss_retired()
    note("Cancelled.")


@dataclass(frozen=True)
class _Wanted:
    id: str | None
    address: str | None
    peer: str | None


class _Cluster:
    def __init__(self, url: str | None, directory: Path | None) -> None:
        self._local = None
        if (url := given_url(url, directory)) is None:
            self._local = LocalCluster.open(directory or DEFAULT_DIRECTORY)
            url = self._local.url
        self._endpoint = resolve(url)
        self.client = Client(url)

    def __enter__(self) -> "_Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def change(self, wanted: _Wanted | None, old: str | None, dead: bool) -> None:
        listed = self.client.list_members()
        new = None if wanted is None else self._newcomer(wanted, listed)
        try:
            self.client.change_members(add=new, remove=old, dead=dead)
        except (Conflict, Invalid, NotFound):
            if self._local and new and new.id in set(self._local.ids) - set(listed["members"]):
                self._local.dismiss(new.id, erase=True)
            raise
        members = self._await_end()["members"]
        self.dismiss_retired()
        if old in members or (new and new.id not in members):
            raise Failure("the change was cancelled", Exit.CONFLICT)
        note(f"The members are now {', '.join(members)}.")

    def dismiss_retired(self) -> None:
        if self._local is not None:
            for name in set(self.client.list_members()["retired"]) & set(self._local.ids):
                self._local.dismiss(name)

    def _newcomer(self, wanted: _Wanted, listed: dict[str, Any]) -> NewNode:
        if wanted.id is not None:
            check_node_id(wanted.id)
        if wanted.id and wanted.address and wanted.peer:
            self._require_answer(wanted.id, wanted.address)
            return NewNode(wanted.id, wanted.address, wanted.peer)
        if self._local is None or wanted.address or wanted.peer:
            raise Invalid("give the new node's id, --address and --peer")
        if wanted.id in listed["retired"]:
            raise Invalid(f"{wanted.id} was removed, and a name is never used twice")
        taken = {*listed["members"], *listed["retired"]}
        unused = next(name for number in count(1) if (name := f"n{number}") not in taken)
        joining = listed["change"] and listed["change"]["joining"]
        return self._local.enlist(wanted.id or joining or unused)

    def _require_answer(self, node_id: str, address: str) -> None:
        """A mistyped address would leave the change waiting for ever."""
        url = replace(self._endpoint, addresses=(address,), discover=False).url
        with Client(url, timeout=_PROBE_SECONDS) as probe:
            try:
                found = probe.status()["id"]
            except Unavailable as error:
                raise Unavailable(f"start {node_id} first: {error}") from None
        if found != node_id:
            raise Invalid(f"the node at {address} is {found}, not {node_id}")

    def _await_end(self) -> dict[str, Any]:
        report_at = time.monotonic() + _REPORT_EVERY_SECONDS
        while True:
            with suppress(Unavailable, OutcomeUnknown):
                if (listed := self.client.list_members())["change"] is None:
                    return listed
            if time.monotonic() > report_at:
                report_at = time.monotonic() + _REPORT_EVERY_SECONDS
                note(f"Waiting for {self._awaited()}. After Ctrl-C the change goes on.")
            time.sleep(_POLL_SECONDS)

    def _awaited(self) -> str:
        with suppress(Unavailable):
            for status in self.client.cluster_status()["nodes"].values():
                if status and status["change"] and status["change"]["awaited"]:
                    return f"{', '.join(status['change']['awaited'])} to copy or hand over data"
        return "a majority of both the old and the new members"
