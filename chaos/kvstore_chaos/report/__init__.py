"""One self-contained HTML page for a history and its verdict.

    write_report(path, history, verdict, title="register under partitions", about={"seed": 7})

The page has no script and loads nothing. Its size does not grow with the history: charts show
fixed buckets, and timelines a few dozen operations. It is built as a tree of elements and never
by joining strings, so text from a history stays text.
"""

from kvstore_chaos.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
