"""Running one node until it is told to stop, or must."""

import asyncio
import gc
import logging
import os
import random
import resource
import signal
import socket
import ssl
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import uvloop

from kvstore.node import Node
from kvstore.ports import Damaged, StorageError, World
from kvstore.replication.registry import installed_modes
from kvstore.runtime.certificates import BadCertificate, Certificates
from kvstore.runtime.clients import ClientProtocol, in_process_client
from kvstore.runtime.config import NodeConfig
from kvstore.runtime.disk import DiskVolume, claim_data_directory
from kvstore.runtime.logs import start_logging
from kvstore.runtime.peers import PeerNetwork
from kvstore.runtime.tls_port import HTTP_REFUSAL, TLS_ALERT, TlsPort, WithoutTls
from kvstore.runtime.webhooks import WebhookSender
from kvstore_client.addresses import split_address
from kvstore_client.errors import Invalid

logger = logging.getLogger(__name__)

_BACKLOG = 1024
_DRAIN_SECONDS = 1.0
_MOST_OPEN_FILES = 65_536


class StartupError(Exception):
    """One line that says why the node cannot start."""


class _LoopClock:
    monotonic = staticmethod(time.monotonic)
    wall = staticmethod(time.time)

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.call_soon = loop.call_soon
        self.call_later = loop.call_later


def serve(read_config: Callable[[], NodeConfig]) -> NoReturn:
    """Raises StartupError, or ends the process."""
    # It asks for the file to be read again, so it waits until the node has started.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    config = read_config()
    start_logging(config.id, config.log_format, config.log_level)
    # A busy loop would otherwise keep the GIL from the disk threads for 5 ms at a time.
    sys.setswitchinterval(0.0002)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    try:
        uvloop.run(_run(config, read_config))
    except Damaged as error:
        _fail(error)
    except (StorageError, BadCertificate, OSError) as error:
        raise StartupError(str(error)) from None
    raise AssertionError("the node ends by leaving the process")


async def _run(config: NodeConfig, read_config: Callable[[], NodeConfig]) -> None:
    loop = asyncio.get_running_loop()
    data = Path(config.data)
    own_host, _ = split_address(config.members[config.id].address)
    certificates = Certificates(config.tls, own_host) if config.tls else None
    claim_data_directory(data, config.cluster_id, config.id)
    client_socket, peer_socket, http_socket = (
        _listen(address)
        for address in (config.client_listen, config.peer_listen, config.listen.http)
    )
    network = PeerNetwork(config, certificates)
    ports, departed = _Ports(certificates), asyncio.Event()
    world = World(
        _LoopClock(loop),
        random.SystemRandom(),
        network,
        lambda name: DiskVolume(data / name, _fail),
        lambda: ports.close("client", "HTTP"),
        departed.set,
    )
    node = Node(config.settings(), world, installed_modes())

    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if open_files != resource.RLIM_INFINITY:  # the log and the engine must never run short
        node.crowd.most_connections = min(node.crowd.most_connections, open_files // 2)
    loop.set_exception_handler(_on_unhandled)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, node.stop)
    loop.add_signal_handler(signal.SIGHUP, _readdress, read_config, config, node)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    network.start(node.receive, node.on_peer_down)
    await ports.open("peer", peer_socket, network.accept)
    await ports.open("client", client_socket, lambda: ClientProtocol(node))
    logger.info("serving clients at %s and HTTP at %s", config.client_listen, config.listen.http)
    # The routes are slow to load, so the node elects and serves meanwhile. Early requests queue.
    await asyncio.to_thread(import_module, "kvstore.api.http.server")
    from kvstore.api.http.server import HttpApi

    http = HttpApi(partial(in_process_client, node), node.monitor, node.turns, node.crowd)
    await ports.open("HTTP", http_socket, http.accept)
    WebhookSender(node.strong, config.cluster_id).start()
    # What exists now lives for ever, and the data path makes no cycles: collect seldom.
    gc.freeze()
    gc.set_threshold(20_000, 20, 50)
    await departed.wait()
    with suppress(TimeoutError):
        await asyncio.wait_for(http.drain(), _DRAIN_SECONDS)
    os._exit(0)  # all that was acknowledged is on disk, so there is nothing to close


class _Ports:
    def __init__(self, certificates: Certificates | None) -> None:
        self._certificates = certificates
        self._tasks: list[asyncio.Task[None]] = []
        self._closers: dict[str, Callable[[], object]] = {}
        if certificates:
            self._keep(certificates.watch())

    async def open(
        self, name: str, listener: socket.socket, accept: Callable[[], asyncio.Protocol]
    ) -> None:
        if (certificates := self._certificates) is None:
            plain = (lambda: WithoutTls(accept())) if name == "client" else accept
            loop = asyncio.get_running_loop()
            server = await loop.create_server(plain, sock=listener, backlog=_BACKLOG)
            self._closers[name] = server.close
            return

        def context() -> ssl.SSLContext:
            current = certificates.current
            return current.for_peers if name == "peer" else current.for_clients

        port = TlsPort(name, accept, context, HTTP_REFUSAL if name == "HTTP" else TLS_ALERT)
        serving = self._keep(port.serve(listener))
        serving.add_done_callback(lambda _: listener.close())
        self._closers[name] = serving.cancel

    def close(self, *names: str) -> None:
        for name in self._closers.keys() & names:
            self._closers[name]()

    def _keep(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(task := asyncio.create_task(work))
        # So that its failure stops the node.
        task.add_done_callback(lambda _: task.cancelled() or task.result())
        return task


def _listen(address: str) -> socket.socket:
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(f"cannot listen on {address}: {reason}") from None
    # Connections inherit it. Without it, one whose host has died would keep its seat for ever.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def _readdress(read_config: Callable[[], NodeConfig], config: NodeConfig, node: Node) -> None:
    try:
        members = read_config().members
    except Invalid as error:
        logger.error("keeping the addresses in use: %s", error)
        return
    config.members = {**members, config.id: config.members[config.id]}
    node.roster.readdress(config.settings().configured)
    logger.info("read [members] again: %s", ", ".join(members))


def _on_unhandled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    error = context.get("exception")
    if error is None or isinstance(error, OSError):  # one socket's trouble
        loop.default_exception_handler(context)
    else:
        _fail(error)


def _fail(error: BaseException) -> NoReturn:
    """State that a fault may have left half changed must never be served or replicated."""
    expected = isinstance(error, StorageError | OSError)
    logger.critical("stopping: %s", error, exc_info=None if expected else error)
    if isinstance(error, Damaged):
        logger.critical("restarting, to repair from the peers")
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        os.execv(sys.executable, sys.orig_argv)
    os._exit(1)
