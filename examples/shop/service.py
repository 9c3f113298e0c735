"""One service's process: `service.py SERVICE WAY...`, with its own token in KVSTORE_URL.

It serves until its input ends. The order service places each line of it: a way and an order.
"""

import importlib
import json
import sys
from contextlib import ExitStack

from kvstore_client import Client


def main(service: str, *names: str) -> None:
    ways = {name: importlib.import_module(f"by_{name}") for name in names}
    with Client(timeout=30) as kv, ExitStack() as serving:
        for way in ways.values():
            serving.enter_context(way.serve(kv, service))
        print("ready", flush=True)
        for name, order in map(json.loads, sys.stdin):
            ways[name].place(kv, order)
            print("placed", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
