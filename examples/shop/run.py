"""Starts a throwaway cluster and four services, and places the same orders in four ways.

Exits with 1 unless every way ends with the same, expected, orders and ledgers.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from business import LEDGERS, ORDERS, SUPPLIERS
from by_choreography import LISTENS_TO

from kvstore.launcher import LocalCluster
from kvstore_client import Client

WAYS = ("transaction", "saga", "choreography", "tcc")
PLAIN = {"customer": "c1", "price": 30, "item": "tea", "count": 2, "city": "north", "parcels": 1}
BASKETS = {
    "plain": (PLAIN, "complete"),
    "too-dear": (PLAIN | {"price": 500}, "cancelled"),
    "sold-out": (PLAIN | {"count": 9}, "cancelled"),
    "no-van": (PLAIN | {"city": "south"}, "cancelled"),
    "the-rest": (PLAIN | {"price": 70, "count": 3}, "complete"),
}
OPENING = {"payment": {"c1": 100}, "stock": {"tea": 5}, "delivery": {"north": 3}}
CLOSING = {"payment": {"used": 100}, "stock": {"used": 5}, "delivery": {"north": 1, "used": 2}}


def provision(admin: Client) -> dict[str, str]:
    """Each service gets a namespace. Returns their tokens."""
    tokens = {service: admin.create_namespace(service) for service in (*SUPPLIERS, "order")}
    for table in (ORDERS, *(ledger.table for ledger in LEDGERS.values())):
        admin.create_table(table)
    for service in SUPPLIERS:  # so that the order service can discover their addresses
        admin.create_table(f"{service}.kv-services")
        admin.grant(f"{service}.kv-services", "order")
    for service, topics in LISTENS_TO.items():
        for topic in topics:
            admin.create_topic(topic)
            admin.topic(topic).grant(service)
    return tokens


def start(service: str, url: str) -> subprocess.Popen[str]:
    command = [sys.executable, str(Path(__file__).with_name("service.py")), service, *WAYS]
    environment, pipe = os.environ | {"KVSTORE_URL": url}, subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def expect(process: subprocess.Popen[str], word: str) -> None:
    if process.stdout is None or process.stdout.readline().strip() != word:
        sys.exit("a service has ended early")


def trade(admin: Client, order_service: subprocess.Popen[str], way: str) -> bool:
    tables = {service: admin.table(ledger.table) for service, ledger in LEDGERS.items()}
    for service, table in tables.items():
        table.put_many({"used": 0} | OPENING[service])
    print(f"By {way}:")
    right = True
    for name, (basket, expected) in BASKETS.items():
        order = basket | {"id": f"{way}/{name}"}
        print(json.dumps([way, order]), file=order_service.stdin, flush=True)
        expect(order_service, "placed")
        state = admin.table(ORDERS).get(f"{way}/{name}")
        print(f"  {name:10}{state}")
        right &= state == expected
    ledgers = {
        service: {entry.key: entry.value for entry in table.scan() if entry.value}
        for service, table in tables.items()
    }
    print(f"  {ledgers}")
    return right and ledgers == CLOSING


def main() -> int:
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = stack.enter_context(LocalCluster.create(directory))
        admin = stack.enter_context(Client(cluster.url, timeout=30))
        services = {
            service: stack.enter_context(start(service, cluster.url.replace(cluster.token, token)))
            for service, token in provision(admin).items()
        }
        for process in services.values():
            expect(process, "ready")
        wrong = [way for way in WAYS if not trade(admin, services["order"], way)]
    print(f"Wrong outcome by {', '.join(wrong)}." if wrong else "All four ways add up.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
