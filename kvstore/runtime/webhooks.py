"""The leader's sender of pushed messages and HTTP steps.

Requests are made on a thread with a loop of its own, which starts with the first of them. So no
endpoint's name lookup, flood of bytes or exception reaches the node's loop.
"""

import asyncio
import threading
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING

from kvstore.leading.pushes import PushDelivery, Pushes, Verdict
from kvstore.replication.strong.mode import StrongMode
from kvstore.settings import TICK_SECONDS

if TYPE_CHECKING:
    from kvstore.runtime.posting import Poster

MOST_OUT = 512


class WebhookSender:
    def __init__(self, strong: StrongMode, cluster_id: str) -> None:
        self._strong, self._cluster_id = strong, cluster_id
        self._loop = asyncio.get_running_loop()
        self._later = self._loop.call_soon_threadsafe
        self._asking = False
        self._out = 0

    def start(self) -> None:
        """Looks at every tick whether this node has come to lead."""
        self._ask()
        self._loop.call_later(TICK_SECONDS, self.start)

    def _ask(self) -> None:
        desk = self._strong.desk
        if desk is not None and not self._asking and self._out < MOST_OUT:
            self._asking, pushes = True, desk.pushes
            # They are handed over in the middle of applying an entry.
            pushes.take(MOST_OUT - self._out, lambda due: self._later(self._send_all, pushes, due))

    def _send_all(self, pushes: Pushes, due: list[PushDelivery]) -> None:
        self._asking = False
        for delivery in due:
            self._send(pushes, delivery)
        self._ask()

    def _send(self, pushes: Pushes, delivery: PushDelivery) -> None:
        self._out += 1
        posted = asyncio.run_coroutine_threadsafe(self._post(delivery), self._own_loop)
        posted.add_done_callback(lambda _: self._later(self._settle, pushes, delivery, posted))

    def _settle(self, pushes: Pushes, delivery: PushDelivery, posted: Future[Verdict]) -> None:
        self._out -= 1
        try:
            verdict = posted.result()
        except Exception as error:  # its text may quote the URL, which may hold a token
            verdict = Verdict(f"the request failed: {type(error).__name__}")
        pushes.settle(delivery, *verdict)
        self._ask()

    @cached_property
    def _own_loop(self) -> asyncio.AbstractEventLoop:
        # Not uvloop, whose loops all share the few threads that look up the peers' names.
        loop = asyncio.SelectorEventLoop()
        threading.Thread(target=loop.run_forever, name="webhooks", daemon=True).start()
        return loop

    # On that thread

    async def _post(self, delivery: PushDelivery) -> Verdict:
        return await self._poster.post(delivery)

    @cached_property
    def _poster(self) -> "Poster":
        from kvstore.runtime.posting import Poster

        return Poster(self._cluster_id)
