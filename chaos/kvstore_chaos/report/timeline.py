"""Draws a few operations, one lane for each process.

Events keep their order but not their spacing, so that overlaps are exact and labels fit even
when the operations in conflict lie minutes apart.
"""

from heapq import nsmallest
from xml.etree.ElementTree import Element

from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.values import printable, show
from kvstore_chaos.report.elements import clip, legend, tag

_NEIGHBOURS = 14
_LANE, _BAR, _GUTTER, _GAP = 34, 24, 92, 10
_LABEL_CHARS, _CHAR_WIDTH = 44, 7.3
_PAGE_WIDTH = 1040


def timeline(history: History, conflicting: tuple[Operation, ...]) -> list[Element]:
    """The operations in conflict among their nearest neighbours on the same keys."""
    marked = {operation.start for operation in conflicting}
    keys = [operation.key for operation in conflicting[:8]]
    anchor = conflicting[-1].start
    others = (op for op in history.operations if op.key in keys and op.start not in marked)
    neighbours = nsmallest(_NEIGHBOURS, others, key=lambda op: abs(op.start - anchor))
    while True:  # as many neighbours as fit the page
        shown = sorted([*conflicting, *neighbours], key=lambda operation: operation.start)
        spans, width = _lay_out(shown)
        if width <= _PAGE_WIDTH or not neighbours:
            break
        neighbours.pop()

    lanes = sorted({op.process for op in shown}, key=lambda name: (isinstance(name, str), name))
    stretch = max(1, (_PAGE_WIDTH - _GUTTER) / (width - _GUTTER))
    width, height = max(width, _PAGE_WIDTH), len(lanes) * _LANE
    svg = tag(
        "svg.timeline",
        viewBox=f"0 0 {width:.0f} {height}",
        style=f"min-width:{width * 0.8:.0f}px",
        role="img",
        aria_label="Timeline around the violation",
    )
    for lane, process in enumerate(lanes):
        y = (lane + 0.5) * _LANE
        svg.append(tag("line.grid", x1=_GUTTER, x2=width, y1=y, y2=y))
        svg.append(tag("text.tick", clip(f"process {printable(str(process))}", 14), x=0, y=y + 4))
    for operation in shown:
        left, right = (_GUTTER + (x - _GUTTER) * stretch for x in spans[operation.start])
        y = (lanes.index(operation.process) + 0.5) * _LANE
        svg.append(_bar(operation, operation.start in marked, left, right, y))
    return [
        legend(conflict="in conflict", ok="ok", info="outcome unknown", fail="failed"),
        tag("div.scroll", svg),
    ]


def _label(operation: Operation) -> str:
    text = operation.describe()
    if operation.f in ("txn", None):
        text = f"T{operation.start} {text.removeprefix('txn ')}".replace('"', "").replace(",", "")
    return clip(text, _LABEL_CHARS)


def _lay_out(shown: list[Operation]) -> tuple[dict[int, list[float]], float]:
    """The left and right of each bar, and the width that they need."""
    # An unknown outcome has no end, so its bar is only as long as its label, and trails off.
    events = [(op.start, op) for op in shown] + [
        (op.end, op) for op in shown if op.outcome != "info"
    ]
    spans: dict[int, list[float]] = {}
    lane_ends: dict[int | str, float] = {}
    x = float(_GUTTER - _GAP)
    for position, operation in sorted(events, key=lambda event: event[0]):
        x += _GAP
        if position == operation.start:
            x = max(x, lane_ends.get(operation.process, 0) + _GAP)
            spans[position] = [x, x + len(_label(operation)) * _CHAR_WIDTH + 16]
        else:
            x = spans[operation.start][1] = max(x, spans[operation.start][1])
        lane_ends[operation.process] = spans[operation.start][1]
    return spans, max(lane_ends.values()) + _GAP


def _bar(operation: Operation, marked: bool, left: float, right: float, y: float) -> Element:
    key = "" if operation.key is None else f", key {show(operation.key)}"
    bar = tag(
        f"g.bar.{operation.outcome}" + (".conflict" if marked else ""),
        tag("title", f"{operation}{key}: {operation.outcome}"),
        tag("rect", x=left, y=y - _BAR / 2, width=right - left, height=_BAR, rx=5),
        tag("text", _label(operation), x=left + 8, y=y + 4),
    )
    if operation.outcome == "info":
        bar.append(tag("path", d=f"M{right + 2:.1f} {y - 5}l5 5l-5 5"))
    return bar
