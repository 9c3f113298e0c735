"""Runs the real command, as a user would."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "kvstore"]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if name != "KVSTORE_URL"} | variables


def kvstore(*arguments, code=0, stdin=b"", **variables):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=environment(**variables),
        timeout=120,
    )
    assert result.returncode == code, result.stderr.decode()
    return result


def complaint(*arguments, code, **options):
    """The one line of a command that fails."""
    [line] = kvstore(*arguments, code=code, **options).stderr.decode().splitlines()
    assert line.startswith("kvstore: ")
    return line


def launch(*arguments):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(),
    )


def is_alive(pid):
    """Asks the system, and not the launcher. A zombie is dead."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")
