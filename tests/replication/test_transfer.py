"""The pace of a transfer."""

from random import Random
from types import SimpleNamespace

import pytest

from kvstore.replication.transfer import Pull, Sender, Source
from kvstore.settings import Tuning


@pytest.mark.parametrize(("clients_seconds", "rests"), [(0, []), (0.002, [0.02, 0.02])])
def test_a_sender_rests_between_chunks_only_while_it_has_clients(clients_seconds, rests):
    now, waited, sent = [0.0], [], []

    def slow_rows():
        for key in (b"a", b"b", b"c", b"d"):
            now[0] += 0.01
            yield key, b"row"

    def call_later(seconds, callback):
        waited.append(seconds)
        callback()

    context = SimpleNamespace(
        clock=SimpleNamespace(monotonic=lambda: now[0], call_later=call_later),
        channel=SimpleNamespace(send=lambda peer, chunk: sent.append(chunk.rows[0][0])),
        settings=SimpleNamespace(tuning=Tuning(message_bytes=1)),
        turns=SimpleNamespace(total_seconds=5.0),
        random=Random(0),
    )
    sender = Sender(context, lambda argument: Source(slow_rows()))
    for number in range(3):
        sender.on_pull("n2", Pull(1, number, b""))
        context.turns.total_seconds += clients_seconds
    assert sent == [b"a", b"b", b"c"] and waited == pytest.approx(rests)
