"""Writers that remember what was acknowledged."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from kvstore.launcher.processes import holds_within
from kvstore_client import Client, OutcomeUnknown, Unavailable

PATIENCE = 60
STRONG, EVENTUAL = "app.strong", "app.eventual"


def eventually(condition):
    assert holds_within(PATIENCE, condition)


def create_tables(cluster):
    """Returns the namespace's token once every node knows of both tables."""
    with Client(cluster.url, timeout=PATIENCE) as client:
        token = client.create_namespace("app")
        client.create_table(STRONG)
        client.create_table(EVENTUAL, "eventual", cache_ttl=0)

    def applied_everywhere():
        applied = [status["modes"]["strong"]["applied"] for status in cluster.statuses().values()]
        return len(applied) == len(cluster.running()) and len(set(applied)) == 1

    eventually(applied_everywhere)
    return token


def contents(cluster, node, table):
    with Client(cluster.node_url(node), timeout=PATIENCE) as client:
        return {entry.key: entry.value for entry in client.table(table).scan()}


@contextmanager
def repeating(steps):
    """Runs each function over and over, on a thread of its own, until the block ends."""
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        workers = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
    for worker in workers:
        worker.result()


class Writer:
    """Writes a new key each time, so that no later write can hide a lost one."""

    def __init__(self, client, table, name):
        self.table = client.table(table)
        self.acknowledged = {}
        self._keys = (f"{name}/{number}" for number in itertools.count())

    def __call__(self):
        key = next(self._keys)
        with suppress(Unavailable, OutcomeUnknown):
            self.table.put(key, f"value of {key}")
            self.acknowledged[key] = f"value of {key}"


def await_progress(tallies, more=20):
    goals = [len(tally) + more for tally in tallies]
    eventually(lambda: all(len(tally) >= goal for tally, goal in zip(tallies, goals, strict=True)))
