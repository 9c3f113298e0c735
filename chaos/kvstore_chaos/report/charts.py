"""Availability and latency over the run, in a fixed number of buckets, with faults shaded."""

import math
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from kvstore_chaos.checkers import Verdict
from kvstore_chaos.history import History
from kvstore_chaos.history.values import printable
from kvstore_chaos.report.axis import Axis, round_step
from kvstore_chaos.report.elements import clip, legend, tag

_WIDTH, _HEIGHT = 1040, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 1024, 24, 204
_MOST_BUCKETS = 160
_OUTCOMES = ("ok", "info", "fail")


class Charts:
    def __init__(self, history: History, verdict: Verdict, axis: Axis) -> None:
        self._history = history
        self._axis = axis
        self._violations = [found for found in verdict.violations if found.operations]
        count = max(1, min(_MOST_BUCKETS, len(history.operations) // 4, int(axis.length)))
        self._span = axis.length / count
        self._outcomes = [Counter[str]() for _ in range(count)]
        self._latencies: list[list[float]] = [[] for _ in range(count)]
        for operation in history.operations:
            began, latency = axis.began(operation), axis.latency(operation)
            bucket = min(int((began + (latency or 0)) / self._span), count - 1)
            self._outcomes[bucket][operation.outcome] += 1
            if operation.outcome == "ok" and latency is not None:
                self._latencies[bucket].append(latency)

    def availability(self) -> list[Element]:
        scale = 1e9 / self._span if self._axis.timed else 1
        peak = max(outcomes.total() for outcomes in self._outcomes) * scale
        step = round_step(peak, 4)
        lines = max(1, math.ceil(peak / step))
        pixels = (_BOTTOM - _TOP) / (lines * step)
        width = (_RIGHT - _LEFT) / len(self._outcomes)

        bars = []
        for bucket, outcomes in enumerate(self._outcomes):
            counts = ", ".join(f"{outcomes[outcome]:,} {outcome}" for outcome in _OUTCOMES)
            bar = tag("g", tag("title", f"from {self._axis.label(bucket * self._span)}: {counts}"))
            x, y = _LEFT + bucket * width, float(_BOTTOM)
            for outcome in _OUTCOMES:
                if outcomes[outcome]:
                    height = max(outcomes[outcome] * scale * pixels, 1.5)  # one failure shows
                    y -= height
                    bar.append(tag(f"rect.{outcome}", x=x, y=y, width=width - 1, height=height))
            bars.append(bar)
        grid = {_BOTTOM - n * step * pixels: f"{n * step:,.0f}" for n in range(lines + 1)}
        return [
            legend(ok="ok", info="outcome unknown", fail="failed", fault="fault"),
            self._frame("Completed operations over the run", grid, bars),
        ]

    def latency(self) -> list[Element]:
        buckets = [sorted(latencies) for latencies in self._latencies]
        extremes = [
            max(at, 1) for each in buckets if each for at in (each[len(each) // 2], each[-1])
        ]
        if not extremes:
            return [tag("p.note", "No operation succeeded.")]
        lowest = math.floor(math.log10(min(extremes)))
        highest = max(lowest + 1, math.ceil(math.log10(max(extremes))))

        def y_of(latency: float) -> float:
            share = (math.log10(max(latency, 1)) - lowest) / (highest - lowest)
            return _BOTTOM - share * (_BOTTOM - _TOP)

        paths = []
        for name, quantile in (("max", 1.0), ("p99", 0.99), ("p50", 0.5)):
            commands = []
            for bucket, each in enumerate(buckets):
                if each:  # a bucket without a success breaks the line
                    x, y = self._x((bucket + 0.5) * self._span), y_of(percentile(each, quantile))
                    point = f"{x:.1f} {y:.1f}"
                    commands.append(
                        f"L{point}" if bucket and buckets[bucket - 1] else f"M{point}h0"
                    )
            paths.append(tag(f"path.{name}", d="".join(commands)))
        grid = {y_of(10**n): self._axis.label(10**n) for n in range(lowest, highest + 1)}
        return [
            legend(p50="median", p99="99th percentile", max="slowest", fault="fault"),
            self._frame("Latency of successful operations over the run", grid, paths),
        ]

    def _x(self, place: float) -> float:
        return _LEFT + place / self._axis.length * (_RIGHT - _LEFT)

    def _frame(self, label: str, grid: dict[float, str], marks: list[Element]) -> Element:
        svg = tag("svg.chart", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label)
        svg.extend(self._fault_bands())
        for y, text in grid.items():
            svg.append(tag("line.grid", x1=_LEFT, x2=_RIGHT, y1=y, y2=y))
            svg.append(tag("text.tick", text, x=_LEFT - 8, y=y + 4, text_anchor="end"))
        step = round_step(self._axis.length, 10)
        for n in range(int(self._axis.length / step) + 1):
            text, x = self._axis.label(n * step), self._x(n * step)
            svg.append(tag("text.tick", text, x=x, y=_BOTTOM + 18, text_anchor="middle"))
        svg.extend(marks)
        for violation in self._violations:
            x = self._x(self._axis.began(violation.operations[-1]))
            title = tag("title", violation.name)
            svg.append(tag("line.violation", title, x1=x, x2=x, y1=_TOP, y2=_BOTTOM))
        return tag("div.scroll", svg)

    def _fault_bands(self) -> Iterator[Element]:
        drawn = set()
        free_from = 0.0  # where the next name fits
        for fault in self._history.faults:
            ended = self._axis.ended(fault)
            left = self._x(self._axis.began(fault))
            right = max(left + 1.5, _RIGHT if ended is None else self._x(ended))
            if (round(left), round(right)) in drawn:
                continue
            drawn.add((round(left), round(right)))
            name = printable(fault.name)
            title = tag("title", clip(name, 80))
            yield tag(
                "rect.fault", title, x=left, y=_TOP, width=right - left, height=_BOTTOM - _TOP
            )
            if left >= free_from and right - left > 24:
                yield tag("text.fault-name", clip(name, 18), x=left, y=_TOP - 7)
                free_from = left + 7 * min(len(name), 18) + 8


def percentile(ordered: list[float], quantile: float) -> float:
    return ordered[min(int(len(ordered) * quantile), len(ordered) - 1)]
