"""Choreographed sagas: the two headers that carry a global id from event to event.

A message with only the first starts a chain. The node numbers it in the second, and a message
that carries both is recorded as following from that event. A consumer copies them by itself.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from kvstore_client.errors import Invalid
from kvstore_client.limits import check_workflow_name

CHAIN_HEADER = "kvstore-chain"
EVENT_HEADER = "kvstore-event"
MAX_DEPTH = 32
MAX_EVENTS = 256

cause: ContextVar[dict[str, str] | None] = ContextVar("kvstore chain", default=None)


class ChainTooLong(Invalid):
    """The events go round in a cycle, most likely. Retrying cannot help."""

    code = "chain_too_long"


class Handling(NamedTuple):
    state: Literal["pending", "dead", "finished"]
    failed_attempts: int
    error: str


@dataclass(frozen=True)
class ChainEvent:
    number: int
    cause: int | None
    seconds: float
    """Since the chain began."""
    topic: str | None
    """None, as is `message_id`, if it has been dropped or this token has no right to it."""
    message_id: int | None
    state: Literal["pending", "dead", "no_subscriber", "finished"]
    groups: dict[str, Handling]
    """Those that this token may see."""


@dataclass(frozen=True)
class ChainInfo:
    name: str
    status: Literal["running", "stalled", "finished"]
    """Finished means that every event has been handled, whatever the business made of it."""
    events: list[ChainEvent]

    @classmethod
    def of(cls, name: str, status: Any, described: list[list[Any]]) -> "ChainInfo":
        events = []
        for number, (cause, ms, topic, message_id, state, groups) in enumerate(described):
            handled = {group: Handling(*each) for group, each in groups.items()}
            events.append(ChainEvent(number, cause, ms / 1000, topic, message_id, state, handled))
        return cls(name, status, events)


def follow(headers: Mapping[str, str]) -> None:
    """What this thread or task publishes from now on follows from the message with these."""
    if CHAIN_HEADER in headers:
        cause.set({name: headers[name] for name in (CHAIN_HEADER, EVENT_HEADER)})


def starting(chain: str) -> dict[str, str]:
    return {} if chain == "" else {CHAIN_HEADER: check_workflow_name(chain)}


def without_chain(headers: dict[str, str]) -> dict[str, str]:
    return {
        name: text for name, text in headers.items() if name not in (CHAIN_HEADER, EVENT_HEADER)
    }
