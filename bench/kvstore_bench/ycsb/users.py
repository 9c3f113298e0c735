"""Locust's users, options and listeners. Import it only from a locustfile."""

import gc
import math
import random
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from locust import FastHttpUser, User, events, task
from locust.env import Environment
from locust.exception import StopTest
from locust.runners import WorkerRunner

from kvstore_bench.ycsb import mixes
from kvstore_bench.ycsb.latencies import Histogram, Latencies, Schedule
from kvstore_client import Client, KVStoreError
from kvstore_client.url import resolve

_BYTES = "application/octet-stream"
_LOAD_SECONDS = 60


@dataclass
class _Recording:
    counted_from: float = 0
    latencies: Latencies = field(default_factory=lambda: defaultdict(Histogram))


_recording = _Recording()
_workload = cache(mixes.Workload)
# One for each process, as a service would have, so its users share a cache.
_client = cache(Client)


def _on(event: Any) -> Callable[[Callable[..., object]], None]:
    """Locust's own decorator has no types."""
    return lambda listener: event.add_listener(listener)


class _YcsbUser(User):
    abstract = True
    store: mixes.Store

    def on_start(self) -> None:
        self._options: Any = self.environment.parsed_options
        self._table = mixes.table_of(self._options.variant)
        self._schedule = None
        if (rate := self._options.rate) > 0:
            first = time.perf_counter() + random.random() / rate
            self._schedule = Schedule(first, rate, time.perf_counter, time.sleep)

    def wait_time(self) -> float:
        return 0 if self._schedule else random.uniform(0, 2 * self._options.think)

    @task
    def request(self) -> None:
        operation, key = _workload(self._options.mix, self._options.keys).choose()
        began = self._schedule.wait() if self._schedule else time.perf_counter()
        failure = None
        try:
            mixes.perform(self.store, operation, key)
        except Exception as error:  # the HTTP library has many of its own
            failure = error
        taken_ms = (time.perf_counter() - began) * 1000
        if failure is not None:
            _recording.latencies[operation].errors += 1
        elif began >= _recording.counted_from:
            _recording.latencies[operation].add(taken_ms)
        self.environment.events.request.fire(
            request_type=self._options.variant,
            name=operation,
            response_time=taken_ms,
            response_length=0,
            exception=failure,
        )


class ClientUser(_YcsbUser):
    abstract = True

    def on_start(self) -> None:
        super().on_start()
        self.store = _client().table(self._table)


class HttpUser(_YcsbUser, FastHttpUser):
    """It keeps no cache, so `cached` is `eventual` to it."""

    abstract = True

    def on_start(self) -> None:
        super().on_start()
        token = resolve(None).token
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": _BYTES}
        self.store = self

    def get(self, key: str) -> bytes:
        return self._send("GET", key, None)

    def put(self, key: str, value: bytes) -> None:
        self._send("PUT", key, value)

    def _send(self, method: str, key: str, value: bytes | None) -> bytes:
        # Beneath the session, which would report each request a second time, timed its own way.
        url = f"{self.host}/v1/kv/{self._table}/{key}"
        response = self.client.client.urlopen(url, method, payload=value, headers=self._headers)
        return bytes(response.content)


@_on(events.init_command_line_parser)
def _add_options(parser: Any) -> None:
    add = parser.add_argument
    add("--mix", choices=list(mixes.MIXES), default="A", help="The YCSB workload.")
    add("--variant", choices=list(mixes.VARIANTS), default="strong", help="The kind of table.")
    add("--keys", type=int, default=1000, help="How many are loaded, and then used.")
    add("--rate", type=float, default=0.0, help="If above 0, each user's requests a second.")
    add("--think", type=float, default=0.0, help="With no rate, the mean seconds between requests.")
    add("--warm-up", type=float, default=0.0, help="Seconds that --latencies leaves out.")
    add("--latencies", help="Write the histograms to this JSON file.", include_in_web_ui=False)
    add("--loaded", action="store_true", help="The keys are there: do not load them again.")


@_on(events.test_start)
def _prepare(environment: Environment, **_: Any) -> None:
    options: Any = environment.parsed_options
    try:
        if options.keys < 1:
            raise ValueError("--keys must be at least 1")
        if not options.loaded and not isinstance(environment.runner, WorkerRunner):
            with Client(timeout=_LOAD_SECONDS) as client:
                mixes.load(client, options.variant, options.keys)
    except (KVStoreError, ValueError) as error:
        environment.process_exit_code = 2
        raise StopTest(f"cannot load the keys: {error}") from None
    gc.freeze()  # or a full collection stalls every user while it walks all that was imported
    _recording.latencies.clear()
    _recording.counted_from = time.perf_counter() + options.warm_up


@_on(events.test_stopping)
def _stop_counting(**_: Any) -> None:
    """Stopping its users holds Locust up, and with it the requests that are still in flight."""
    _recording.counted_from = math.inf


@_on(events.report_to_master)
def _send_latencies(data: dict[str, Any], **_: Any) -> None:
    data["latencies"] = msgspec.json.encode(dict(_recording.latencies))
    _recording.latencies.clear()


@_on(events.worker_report)
def _gather_latencies(data: dict[str, Any], **_: Any) -> None:
    for operation, histogram in msgspec.json.decode(data["latencies"], type=Latencies).items():
        _recording.latencies[operation].merge(histogram)


@_on(events.quitting)
def _remember_where(environment: Environment, **_: Any) -> None:
    path = getattr(environment.parsed_options, "latencies", None)
    if path and not isinstance(environment.runner, WorkerRunner):
        # Not yet: the workers' last reports come after this.
        _on(events.quit)(
            lambda **_: Path(path).write_bytes(msgspec.json.encode(dict(_recording.latencies)))
        )
