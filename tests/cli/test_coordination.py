import json
import signal
import sys

from kvstore.launcher.processes import holds_within
from tests.cli.commands import is_alive, launch

SLEEPER = [sys.executable, "-uc", "import os, time; print(os.getpid()); time.sleep(60)"]


def test_watch_prints_a_line_for_each_change(run, admin, namespace):
    table = admin.table(admin.create_table(f"{namespace.name}.items").name)
    first = table.put("o/1", {"n": 1})
    table.put("other", 0)
    last = table.delete("o/1")
    options = ("--after", first - 1, "--limit", 2, "--url", namespace.url)
    assert list(map(json.loads, run("watch", table.name, "--prefix", "o/", *options).lines)) == [
        {"kind": "put", "key": "o/1", "value": {"n": 1}, "revision": first},
        {"kind": "delete", "key": "o/1", "value": None, "revision": last},
    ]
    assert "after" in run("watch", table.name, "--after", "-1", *options[2:], code=2).err


def test_grant_lists_the_readers(run, admin, namespace):
    name = admin.create_table(f"{namespace.name}.flags").name
    assert run("table", "grant", name, "web", "--url", namespace.url).lines == ["web"]
    assert run("table", "grant", name, "web", "--revoke", "--url", namespace.url).lines == []


def test_lock_hands_the_command_its_token_and_exits_as_it_does(admin, namespace):
    name = f"{namespace.name}.job"
    script = "echo $KVSTORE_FENCING_TOKEN; exit 42"
    with launch("lock", name, "--url", namespace.url, "--", "sh", "-c", script) as command:
        token = int(command.stdout.read())
        assert command.wait(60) == 42
    assert admin.lock(name, wait=0).acquire() > token


def test_lock_does_not_run_the_command_without_the_lock(run, admin, namespace, tmp_path):
    name, mark = f"{namespace.name}.job", tmp_path / "ran"
    with admin.lock(name):
        run("lock", name, "--wait", 0, "--url", namespace.url, "--", "touch", mark, code=6)
    assert not mark.exists()
    run("lock", name, "--url", namespace.url, "--", "no-such-program", code=2)


def test_losing_the_lock_or_a_signal_ends_the_command(admin, namespace):
    name = f"{namespace.name}.job"
    arguments = ("lock", name, "--ttl", 2, "--url", namespace.url, "--", *SLEEPER)
    with launch(*arguments) as command:
        child = int(command.stdout.readline())
        command.send_signal(signal.SIGTERM)
        assert (command.wait(60), is_alive(child), admin.lock(name).holder()) == (130, False, None)

    with launch(*arguments) as command:
        child = int(command.stdout.readline())
        command.send_signal(signal.SIGSTOP)
        assert holds_within(60, lambda: admin.lock(name).holder() is None)
        command.send_signal(signal.SIGCONT)
        assert (command.wait(60), is_alive(child)) == (6, False)
        assert "was lost" in command.stderr.read()
