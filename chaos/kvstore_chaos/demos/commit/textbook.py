"""Two-phase and three-phase commit as the textbooks give them, with one coordinator process."""

import asyncio
from dataclasses import dataclass, field

HOP_SECONDS = 0.005
TIMEOUT_SECONDS = 1.0
PARTICIPANTS = ("A", "B")

_ROUNDS = {"2pc": ("prepare",), "3pc": ("can-commit", "pre-commit")}
_STATES = {
    "prepare": "in doubt",
    "can-commit": "willing",
    "pre-commit": "pre-committed",
    "commit": "committed",
    "abort": "aborted",
}


@dataclass
class Textbook:
    protocol: str
    states: dict[str, str] = field(default_factory=lambda: dict.fromkeys(PARTICIPANTS, "working"))
    cut_off: str = ""
    cut_after: str = ""
    """The message on whose arrival B is cut off from the others."""
    dies_after: str = ""
    """The round after which the coordinator dies."""

    async def run(self, seconds: float) -> dict[str, str]:
        """Where each participant stands after this long."""
        inboxes = {name: asyncio.Queue[str]() for name in PARTICIPANTS}
        self._votes = asyncio.Queue[str]()
        work = [self._coordinate(inboxes), *(self._take_part(*each) for each in inboxes.items())]
        tasks = [asyncio.create_task(each) for each in work]
        await asyncio.sleep(seconds)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return self.states

    async def _coordinate(self, inboxes: dict[str, asyncio.Queue[str]]) -> None:
        decision = "commit"
        for message in _ROUNDS[self.protocol]:
            for name, inbox in inboxes.items():
                self._send(name, inbox, message)
            if not all([await _receive(self._votes) for _ in inboxes]):
                decision = "abort"
                break
            if message == self.dies_after:
                return
        for name, inbox in inboxes.items():
            self._send(name, inbox, decision)

    async def _take_part(self, name: str, inbox: asyncio.Queue[str]) -> None:
        while self.states[name] not in ("committed", "aborted"):
            if message := await _receive(inbox, 2 * TIMEOUT_SECONDS):
                self.states[name] = _STATES[message]
                if (name, message) == ("B", self.cut_after):
                    self.cut_off = name
                self._send(name, self._votes, "yes")
            elif self.states[name] == "pre-committed":
                self.states[name] = "committed"  # all were willing, so it presumes
            elif self.states[name] != "in doubt":  # there it must wait: either may be decided
                self.states[name] = "aborted"

    def _send(self, participant: str, queue: asyncio.Queue[str], message: str) -> None:
        if participant != self.cut_off:
            asyncio.get_running_loop().call_later(HOP_SECONDS, queue.put_nowait, message)


async def _receive(queue: asyncio.Queue[str], seconds: float = TIMEOUT_SECONDS) -> str | None:
    try:
        return await asyncio.wait_for(queue.get(), seconds)
    except TimeoutError:
        return None
