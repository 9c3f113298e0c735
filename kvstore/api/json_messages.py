"""Messages as JSON, for HTTP and the command line. Values arrive here as they are stored."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Raw, Struct, UnsetType

from kvstore.api.json_values import to_json
from kvstore_client.errors import Invalid
from kvstore_client.messaging import AsyncMessage, DeadLetter, Half, Standing, Unfinished
from kvstore_client.values import decode_value


class GroupStanding(Struct):
    state: str
    failed_attempts: int


class Shown(Struct, kw_only=True):
    id: int
    key: str | None
    headers: dict[str, str]
    age: float
    value: Any = UNSET
    unreadable: str | UnsetType = UNSET
    """In place of a value that cannot be decoded, so that it hides no other message."""


class Received(Shown):
    receipt: str
    attempt: int


class Pending(Shown):
    groups: dict[str, GroupStanding]


class Dead(Shown):
    attempts: int
    error: str


class Undecided(Shown, kw_only=True):
    id: str  # type: ignore[assignment]
    topic: str
    checks: int
    parked: bool


def received(message: AsyncMessage[Any]) -> Received:
    return Received(message.receipt, message.attempt, **_fields(message, message._raw))


def pending(message: Unfinished[Any]) -> Pending:
    return Pending(standings(message.groups), **_fields(message, message._raw))


def dead(letter: DeadLetter[Any]) -> Dead:
    return Dead(letter.attempts, letter.error, **_fields(letter, letter._raw))


def undecided(half: Half) -> Undecided:
    rest = _fields(half, half.value)
    return Undecided(topic=half.topic, checks=half.checks, parked=half.parked, **rest)


def standings(groups: Mapping[str, Standing]) -> dict[str, GroupStanding]:
    return {name: GroupStanding(*standing) for name, standing in groups.items()}


def _fields(message: Any, stored: bytes) -> dict[str, Any]:
    fields = {name: getattr(message, name) for name in ("id", "key", "headers", "age")}
    try:
        return fields | {"value": Raw(to_json(decode_value(stored)))}
    except Invalid as error:
        return fields | {"unreadable": str(error)}
