"""What a cluster's directory holds: `cluster.json`, and a TOML file for each node.

No file names the directory itself, so a stopped cluster can be moved. `cluster.json` is written
last: a directory has a cluster once that exists.
"""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec
import tomli_w

from kvstore.launcher import ports
from kvstore.launcher.files import replace_file
from kvstore.runtime.config import Listen, Member, NodeConfig, load_config
from kvstore_client.client import new_token
from kvstore_client.errors import Invalid
from kvstore_client.url import CLUSTER_FILE, split_address
from kvstore_client.wire import hash_token


class LocalNode(msgspec.Struct):
    id: str
    pid: int | None
    address: str
    http: str
    data: str
    """Relative to the cluster's directory."""


class Layout(msgspec.Struct):
    """The content of `cluster.json`. Its pids are those of the latest start, and may be stale."""

    url: str
    token: str
    nodes: list[LocalNode]
    chaos: bool = False

    def __repr__(self) -> str:
        return f"Layout(nodes={self.nodes})"  # without the token

    @property
    def first_port(self) -> int:
        return split_address(self.nodes[0].address)[1]


def config_path(directory: Path, node_id: str) -> Path:
    return directory / f"{node_id}.toml"


def read_layout(directory: Path) -> Layout:
    path = directory / CLUSTER_FILE
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=Layout)
    except FileNotFoundError:
        raise Invalid(f"no cluster in {directory}: `kvstore up` creates one") from None
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read {path}: {error}") from None


def write_layout(directory: Path, layout: Layout) -> None:
    replace_file(directory / CLUSTER_FILE, msgspec.json.format(msgspec.json.encode(layout)) + b"\n")


def lay_out(directory: Path, count: int, port: int, tuning: Mapping[str, int]) -> Layout:
    """Writes a new cluster's files."""
    token, cluster_id, secret = new_token(), secrets.token_hex(8), secrets.token_hex(32)
    members = {
        f"n{index + 1}": Member(
            ports.address(port, index, ports.CLIENT), ports.address(port, index, ports.PEER)
        )
        for index in range(count)
    }
    for name in members:
        # New secrets would lock the owner out of what is there.
        if (directory / name).exists():
            raise Invalid(f"{directory / name} exists, but {directory / CLUSTER_FILE} does not")
    nodes = []
    for index, (name, member) in enumerate(members.items()):
        listen = Listen(http=ports.address(port, index, ports.HTTP))
        config = NodeConfig(
            name, name, cluster_id, secret, hash_token(token).hex(), listen, members, dict(tuning)
        )
        _write_config(directory, config)
        nodes.append(LocalNode(name, None, member.address, f"http://{listen.http}", name))
    layout = Layout(f"kvstore://{token}@{','.join(node.address for node in nodes)}", token, nodes)
    write_layout(directory, layout)
    return layout


def erase(directory: Path, layout: Layout) -> None:
    """Undoes `lay_out`, data included. The logs stay."""
    for node in layout.nodes:
        shutil.rmtree(directory / node.data, ignore_errors=True)
        config_path(directory, node.id).unlink(missing_ok=True)
    (directory / CLUSTER_FILE).unlink(missing_ok=True)


def route_through_proxy(directory: Path, layout: Layout) -> None:
    """Gives each node an address of its own for each peer, where the proxy will listen."""
    for index, node in enumerate(layout.nodes):
        config = load_config(config_path(directory, node.id))
        config.data = node.data
        for peer_index, peer in enumerate(layout.nodes):
            if peer is not node:
                link = ports.address(layout.first_port, index, ports.FIRST_LINK + peer_index)
                config.members[peer.id].peer = link
        _write_config(directory, config)
    layout.chaos = True
    write_layout(directory, layout)


def _write_config(directory: Path, config: NodeConfig) -> None:
    text = tomli_w.dumps(msgspec.to_builtins(config))
    replace_file(config_path(directory, config.id), text.encode())
