"""Histories: what clients asked, what they were told, and in which order.

An *event* is one line of a history. An *operation* is an `invoke` event joined with its
completion: `ok` took effect between the two, `fail` had no effect, and `info` (or no completion)
may take effect at any later moment or never. The order of events is real-time order; the `time`
field serves only charts, staleness and expiry.

    recorder = Recorder(clock=time.monotonic_ns)
    recorder.invoke(0, "write", 7, key="k", node="n1")
    recorder.start_fault("partition", "n1 | n2 n3")
    recorder.ok(0, revision=12)                # f, key and value carry over from the invocation
    recorder.invoke(1, "read", key="k")
    recorder.ok(1, 7)
    recorder.invoke(0, "cas", [7, 8], key="k")
    recorder.info(0, error="timeout")          # process 0 may carry on afterwards
    recorder.stop_fault("partition")

    history = recorder.history()               # for the checkers
    recorder.write(Path("history.jsonl"))      # `read_history` reads it back
"""

from kvstore_chaos.history.events import Event, HistoryError
from kvstore_chaos.history.faults import Fault
from kvstore_chaos.history.operations import NEVER, History, Operation
from kvstore_chaos.history.reading import parse_history, read_history
from kvstore_chaos.history.recorder import Recorder

__all__ = [
    "NEVER",
    "Event",
    "Fault",
    "History",
    "HistoryError",
    "Operation",
    "Recorder",
    "parse_history",
    "read_history",
]
