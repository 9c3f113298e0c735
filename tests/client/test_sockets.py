"""Client under threads, forks and gevent."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_client import Client, OutcomeUnknown
from tests.client.fakes import wait_for


def test_threads_share_a_client_and_each_sees_its_own_writes(admin, table_name):
    def work(thread):
        for number in range(15):
            table = admin.table(table_name)
            table.put(str(thread), number)
            table.get(str((thread + 1) % 8))  # races a neighbour's write for the cache
            assert table.get(str(thread)) == number

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_forks_made_while_other_threads_are_mid_call_count_exactly(admin, space):
    strong, eventual = admin.table(f"{space}.strong"), admin.table(f"{space}.eventual")

    def count():
        for _ in range(20):
            admin.table(strong.name).incr("n")
            eventual.put("k", 1)
            assert eventual.get("k") == 1

    count()
    children = [multiprocessing.get_context("fork").Process(target=count) for _ in range(3)]
    with ThreadPoolExecutor(2) as pool:
        threads = [pool.submit(count) for _ in range(2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        for thread in threads:
            thread.result()
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert strong.get("n") == 6 * 20


def test_closing_from_another_thread_fails_a_pending_write_as_unknown(fake):
    node = fake()
    kv = Client(node.url, timeout=3600)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(kv.table("a.b").put, "k", 1)
        wait_for(lambda: node.requests)
        kv.close()
        with pytest.raises(OutcomeUnknown, match="closed"):
            pending.result(30)


def test_a_connection_that_closed_while_idle_leaves_no_write_in_doubt(fake):
    node = fake(lambda put: put.answer(1), cache_ttl=0)
    with Client(node.url) as kv:
        kv.table("a.b").put("k", 1)
        node.requests[0].hang_up()
        assert kv.table("a.b").put("k", 2) == 1


def test_greenlets_run_side_by_side_and_survive_being_interrupted(cluster, space, fake):
    program = f"""
from gevent import monkey; monkey.patch_all()
import gevent
from kvstore_client import Client
table = Client(input().replace("127.0.0.1", "localhost"), timeout=60).table("{space}.strong")
stuck = gevent.spawn(Client(input(), timeout=3600).status)

def count(name):
    for _ in range(5):
        with gevent.Timeout(0.0002, False):
            table.get("n")
        table.incr("n")
        table.put(name, name)
        assert table.get(name) == name

gevent.joinall([gevent.spawn(count, str(number)) for number in range(10)], raise_error=True)
print(table.get("n"), stuck.ready())
"""
    urls = f"{cluster.url}\n{fake().url}\n"
    output = subprocess.check_output([sys.executable, "-c", program], input=urls, text=True)
    assert output == "50 False\n"
