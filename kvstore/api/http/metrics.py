"""Prometheus metrics. They need no token, so they name no namespace, table or key."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_NodeCollector(status))
        ProcessCollector(registry=self._registry)
        requests = Histogram(
            "kvstore_http_request_seconds",
            "Time to answer an HTTP request.",
            ("operation", "status"),
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._series = cache(requests.labels)

    def observe(self, operation: str, status: int, seconds: float) -> None:
        self._series(operation, status).observe(seconds)

    def render(self) -> bytes:
        return generate_latest(self._registry)


class _NodeCollector(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        leader = status["leader"]
        for name, meaning, number in (
            ("has_leader", "Whether this node knows a leader.", leader is not None),
            ("is_leader", "Whether this node leads.", leader == status["id"]),
            ("term", "The Raft term.", status["term"]),
            ("members", "Nodes in the cluster.", len(status["members"])),
        ):
            yield GaugeMetricFamily(f"kvstore_{name}", meaning, number)
        for mode, figures in status["modes"].items():
            for name, figure in figures.items():
                if isinstance(figure, int | float):
                    meaning = f"`{name}` in the status of the {mode} mode."
                    yield GaugeMetricFamily(f"kvstore_{mode}_{name}", meaning, figure)
