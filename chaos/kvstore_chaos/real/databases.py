"""Throwaway PostgreSQL and MariaDB servers on loopback, for tests and benchmarks."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from kvstore.launcher.processes import holds_within

_START_SECONDS = 120
_SEARCH_PATH = os.pathsep.join(
    [
        os.environ.get("PATH", ""),
        "/usr/sbin",
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),
    ]
)


class DatabaseServer(ABC):
    """Its data is in a temporary directory, which `close` removes."""

    program: ClassVar[str]
    package: ClassVar[str]

    @classmethod
    def missing(cls) -> list[str]:
        found = shutil.which(cls.program, path=_SEARCH_PATH)
        return [] if found else [f"{cls.program} (sudo apt-get install {cls.package})"]

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=f"kvstore-{self.program}-"))
        # Neither server runs as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user is not None:
            shutil.chown(self.directory, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            if self._spawn(self._initialize_command()).wait():
                raise RuntimeError(f"could not set up {self.program}:\n{self._log()}")
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def connect(self, **options: Any) -> Any:
        """A DB-API connection."""

    def start(self) -> None:
        self._process = process = self._spawn(self._serve_command())
        if not holds_within(_START_SECONDS, lambda: process.poll() is not None or self._answers()):
            raise RuntimeError(f"{self.program} did not start:\n{self._log()}")
        if process.poll() is not None:
            raise RuntimeError(f"{self.program} ended:\n{self._log()}")

    def crash(self) -> None:
        """Ends it with no clean shutdown, so that it recovers from its log at the next start."""
        if self._process is not None:
            self._process.send_signal(self._crash_signal)
            self._process.wait()
            self._process = None

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self.directory)

    _crash_signal: ClassVar[signal.Signals] = signal.SIGKILL

    @abstractmethod
    def _initialize_command(self) -> list[str]: ...

    @abstractmethod
    def _serve_command(self) -> list[str]: ...

    def _spawn(self, command: list[str]) -> "subprocess.Popen[bytes]":
        program = shutil.which(command[0], path=_SEARCH_PATH) or command[0]
        with open(self.directory / "log", "ab") as log:
            return subprocess.Popen(
                [program, *command[1:]], stdout=log, stderr=log, cwd=self.directory, user=self._user
            )

    def _answers(self) -> bool:
        with contextlib.suppress(Exception):  # each driver has its own
            self.connect().close()
            return True
        return False

    def _log(self) -> str:
        return (self.directory / "log").read_text(errors="replace")[-2000:]


class PostgreSQL(DatabaseServer):
    program, package = "postgres", "postgresql"
    # Its "immediate" mode. After SIGKILL its children would linger, and keep it from restarting.
    _crash_signal = signal.SIGQUIT

    @property
    def url(self) -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/postgres"

    def connect(self, **options: Any) -> Any:
        import psycopg

        return psycopg.connect(self.url, **options)

    def _initialize_command(self) -> list[str]:
        return ["initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]

    def _serve_command(self) -> list[str]:
        where = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return ["postgres", *where, "-c", "max_prepared_transactions=64"]


class MariaDB(DatabaseServer):
    program, package = "mariadbd", "mariadb-server"

    def connect(self, **options: Any) -> Any:
        import pymysql  # type: ignore[import-untyped]

        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database="test", **options
        )

    def _initialize_command(self) -> list[str]:
        return ["mariadb-install-db", *self._options(), "--auth-root-authentication-method=normal"]

    def _serve_command(self) -> list[str]:
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.directory}/s"]
        return ["mariadbd", *self._options(), *where]

    def _options(self) -> list[str]:
        return ["--no-defaults", f"--datadir={self.directory}/data", "--innodb-log-file-size=8M"]
