"""Which ports a local cluster uses. Each node has ten, counted from the cluster's first."""

import random
import socket
from contextlib import suppress
from pathlib import Path

from kvstore.launcher.processes import LaunchError

HOST = "127.0.0.1"
PORTS_PER_NODE = 10
CLIENT, HTTP, PEER, FIRST_LINK = range(4)
MOST_NODES = PORTS_PER_NODE - FIRST_LINK

_BLOCK = MOST_NODES * PORTS_PER_NODE
_LOWEST = 10_000
_LINUX_EPHEMERAL_RANGE = Path("/proc/sys/net/ipv4/ip_local_port_range")


def address(first_port: int, node_index: int, offset: int) -> str:
    return f"{HOST}:{first_port + node_index * PORTS_PER_NODE + offset}"


def reserve_ports(nodes: int) -> socket.socket:
    """Finds free ports, and returns a UDP socket bound to the first of them.

    While that socket is open no other launcher picks them, though no node listens yet.
    """
    candidates = _candidates()
    for first in random.SystemRandom().sample(candidates, len(candidates)):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, first))
            for port in range(first, first + nodes * PORTS_PER_NODE):
                socket.create_server((HOST, port)).close()
        except OSError:
            claim.close()
        else:
            return claim
    raise LaunchError("found no free ports; choose some with --port")


def _candidates() -> list[int]:
    """The ports are kept, so they avoid the range that outgoing connections draw from."""
    low, high = 49_152, 65_535  # macOS
    with suppress(OSError):
        low, high = map(int, _LINUX_EPHEMERAL_RANGE.read_text().split())
    blocks = range(_LOWEST, 65_536 - _BLOCK, _BLOCK)
    return [first for first in blocks if first + _BLOCK <= low or first > high] or list(blocks)
