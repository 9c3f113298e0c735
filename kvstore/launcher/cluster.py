"""Creating, starting, stopping and signalling the nodes of a local cluster."""

import os
import signal
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from kvstore.launcher import layout, ports
from kvstore.launcher.files import locked
from kvstore.launcher.layout import LocalNode
from kvstore.launcher.network import Network, require_node
from kvstore.launcher.processes import LaunchError, Process, holds_within, kill_all, stop_all
from kvstore.launcher.survey import Status, leader_among, single_node_url, survey
from kvstore_client.errors import Invalid
from kvstore_client.url import CLUSTER_FILE, DEFAULT_PORT

DEFAULT_NODES = 3
START_SECONDS = 60.0

_LOCK_FILE = "cluster.lock"


class LocalCluster:
    """A handle on a cluster's directory. Any number of processes may hold one at once."""

    def __init__(self, directory: Path, module: str = "kvstore") -> None:
        """This handle starts nodes with `python -m MODULE serve`."""
        self.directory = directory = directory.absolute()
        self._layout = layout.read_layout(directory)
        self._created_here = False
        self.url = self._layout.url
        self.token = self._layout.token
        self.ids = [node.id for node in self._layout.nodes]
        serve = ("-m", module, "serve", "--config")
        self._processes = {
            name: Process(directory, name, *serve, str(layout.config_path(directory, name)))
            for name in self.ids
        }
        self._proxy = Process(directory, "proxy", "-m", "kvstore.launcher.proxy", str(directory))

    @classmethod
    def open(cls, directory: str | os.PathLike[str]) -> Self:
        return cls(Path(directory))

    @classmethod
    def create(
        cls,
        directory: str | os.PathLike[str],
        nodes: int | None = DEFAULT_NODES,
        port: int | None = 0,
        chaos: bool = False,
        tuning: Mapping[str, int] | None = None,
        *,
        exist_ok: bool = False,
        module: str = "kvstore",
    ) -> Self:
        """Writes the files and starts nothing. Port 0 picks free ports.

        With `exist_ok`, a cluster that is there is opened unless `nodes` or `port` contradicts it.
        None contradicts nothing, and means the default for a new cluster.
        """
        directory = Path(directory)
        count = DEFAULT_NODES if nodes is None else nodes
        _check_shape(count, port)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(directory / _LOCK_FILE):
            if existed := (directory / CLUSTER_FILE).exists():
                if not exist_ok:
                    raise Invalid(f"{directory} already holds a cluster")
                cluster = cls(directory, module)
                cluster._require_shape(nodes, port)
            elif port == 0:
                claim = ports.reserve_ports(count)
                layout.lay_out(directory, count, claim.getsockname()[1], tuning or {})
                cluster = cls(directory, module)
                weakref.finalize(cluster, claim.close)
            else:
                layout.lay_out(directory, count, port or DEFAULT_PORT, tuning or {})
                cluster = cls(directory, module)
            cluster._created_here = not existed
            if chaos and not cluster.chaos:
                if cluster.running():
                    raise Invalid("the cluster is running without --chaos: `kvstore down` first")
                layout.route_through_proxy(directory, cluster._layout)
        return cluster

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    # Looking

    @property
    def chaos(self) -> bool:
        return self._layout.chaos

    @property
    def nodes(self) -> list[LocalNode]:
        """As of now: `pid` is None for a node that is not running."""
        return [self.node(name) for name in self.ids]

    def node(self, node_id: str) -> LocalNode:
        pid = self._process(node_id).pid
        return replace(self._layout.nodes[self.ids.index(node_id)], pid=pid)

    def node_url(self, node_id: str, token: str | None = None) -> str:
        """For a client that talks to this node alone. The token is the admin's unless given."""
        return single_node_url(token or self.token, self.node(node_id).address)

    def log_path(self, node_id: str) -> Path:
        return self._process(node_id).log

    def running(self) -> list[str]:
        """Paused nodes count."""
        return [name for name, process in self._processes.items() if process.pid]

    def statuses(self) -> dict[str, Status]:
        """By id, from each node that answers promptly."""
        answers = survey(self.token, [node.address for node in self.nodes if node.pid])
        return {status["id"]: status for status in answers.values()}

    def leader(self, timeout: float = START_SECONDS) -> str:
        """Waits until a majority follows one node, and returns its id."""
        found = None

        def elected() -> bool:
            nonlocal found
            statuses = self.statuses()
            found = leader_among(statuses)
            following = sum(status["leader"] == found for status in statuses.values())
            return found is not None and self._is_majority(following)

        if not holds_within(timeout, elected):
            raise LaunchError(f"the cluster had no leader within {timeout:g} seconds")
        assert found is not None
        return found

    # Starting and stopping

    def start(self, *node_ids: str, wait_for_leader: bool = True) -> list[str]:
        """Starts those of the nodes (by default, all) that are not running, and returns their ids.

        It returns once they listen and know the leader, unless a network fault or the lack of a
        majority may rule that out. If it fails, it stops what it started.
        """
        wanted = [self._process(name) for name in dict.fromkeys(node_ids or self.ids)]
        started: list[Process] = []
        with self._lock():
            self._layout = layout.read_layout(self.directory)
            is_new = not any(node.pid for node in self._layout.nodes)
            try:
                if self.chaos:
                    self._launch([self._proxy], started)
                self._launch(wanted, started)
                self._record_pids()
                if wait_for_leader and self._can_elect():
                    self._await_service(started, is_new)
            except BaseException:
                kill_all(started)
                raise
        return [process.name for process in started if process is not self._proxy]

    def stop(self) -> None:
        """Stops every process and keeps the data."""
        processes = [*self._processes.values(), self._proxy]
        if not self.directory.exists():  # deleted under us, but our own children are still known
            stop_all(processes)
            return
        with self._lock():
            stop_all(processes)
            for process in processes:
                process.forget()

    def discard_if_unused(self) -> None:
        """Removes a cluster that this handle created and that never started.

        Otherwise a first attempt on a port in use would tie the directory to that port.
        """
        with self._lock():
            has_started = any(node.pid for node in layout.read_layout(self.directory).nodes)
            if self._created_here and not has_started and not self.running():
                layout.erase(self.directory, self._layout)

    def was_stopped(self) -> bool:
        """Whether the nodes were ended by `stop`, in any process, and did not die."""
        with self._lock():
            return not any(process.was_started for process in self._processes.values())

    # Faults

    def kill(self, *node_ids: str) -> None:
        """SIGKILL. Returns once they are dead."""
        kill_all([self._process(name) for name in node_ids])

    def pause(self, *node_ids: str) -> None:
        self._signal(node_ids, signal.SIGSTOP)

    def resume(self, *node_ids: str) -> None:
        self._signal(node_ids, signal.SIGCONT)

    def heal(self) -> None:
        """Ends every pause, cut and delay. It restarts nothing."""
        for process in self._processes.values():
            process.send(signal.SIGCONT)
        if self._proxy.pid:
            self.network.heal()

    @property
    def network(self) -> Network:
        if not self.chaos:
            raise Invalid("network faults need a cluster started with `kvstore up --chaos`")
        return Network(self.directory, self.ids, self._proxy)

    # Helpers

    def _lock(self) -> AbstractContextManager[None]:
        return locked(self.directory / _LOCK_FILE)

    def _process(self, node_id: str) -> Process:
        require_node(node_id, self.ids)
        return self._processes[node_id]

    def _signal(self, node_ids: Sequence[str], number: signal.Signals) -> None:
        processes = [self._process(name) for name in node_ids]
        for process in processes:
            if process.pid is None:
                raise LaunchError(f"{process.name} is not running")
        for process in processes:
            process.send(number)

    def _require_shape(self, nodes: int | None, port: int | None) -> None:
        has_nodes, has_port = len(self.ids), self._layout.first_port
        if nodes not in (None, has_nodes) or port not in (None, 0, has_port):
            raise Invalid(
                f"{self.directory} holds a cluster made with --nodes {has_nodes} "
                f"--port {has_port}: leave those options out, or choose another --dir"
            )

    def _launch(self, processes: Sequence[Process], started: list[Process]) -> None:
        missing = [process for process in processes if process.pid is None]
        started += missing
        for process in missing:
            process.spawn()
        for process in missing:
            if not holds_within(START_SECONDS, process.is_listening):
                raise LaunchError(f"{process.name} did not start in time: see {process.log}")

    def _record_pids(self) -> None:
        for node in self._layout.nodes:
            node.pid = self._processes[node.id].pid or node.pid
        layout.write_layout(self.directory, self._layout)

    def _is_majority(self, count: int) -> bool:
        return 2 * count > len(self.ids)

    def _can_elect(self) -> bool:
        hindered = self.chaos and self.network.faults().may_prevent_election
        return self._is_majority(len(self.running())) and not hindered

    def _await_service(self, started: Sequence[Process], is_new: bool) -> None:
        def serves() -> bool:
            for process in started:
                process.require_running()
            statuses = self.statuses()
            # Until its nodes' votes count, a new cluster would not survive losing one.
            logs = {status["modes"]["strong"]["log"] for status in statuses.values()}
            if is_new and logs != {"sound"}:
                return False
            leader = leader_among(statuses)
            following = {name for name, status in statuses.items() if status["leader"] == leader}
            return (
                leader is not None
                and self._is_majority(len(following))
                and all(each.name in following for each in started if each is not self._proxy)
            )

        if not holds_within(START_SECONDS, serves):
            raise LaunchError(f"the nodes agreed on no leader: see the logs in {self.directory}")


def _check_shape(nodes: int, port: int | None) -> None:
    if not 1 <= nodes <= ports.MOST_NODES:
        raise Invalid(f"a local cluster has 1 to {ports.MOST_NODES} nodes, not {nodes}")
    highest = 65_536 - nodes * ports.PORTS_PER_NODE
    if port is not None and not 0 <= port <= highest:
        raise Invalid(f"the port must be between 0 and {highest}: each node takes ten")
