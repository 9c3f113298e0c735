"""The steps of `kv.atomic`, and the wire form that transactions share with them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Protocol

from kvstore_client import chains, limits, wire
from kvstore_client.arguments import (
    ANY_REVISION,
    checked_size,
    encode_bounds,
    encode_condition,
    encode_idempotency_key,
    encode_ttl,
)
from kvstore_client.dispatch.batch import Route, TableView
from kvstore_client.drivers import Driver
from kvstore_client.errors import Invalid, TooLarge
from kvstore_client.limits import check_integer, check_table_name, check_topic_name, encode_key
from kvstore_client.open_transactions import refuse_plain_write
from kvstore_client.values import encode_value, pack

_FENCE = re.compile(r"(?P<table>[^:]+):(?P<key>[^:]+):(?P<token>[0-9]{1,18})")
_RECEIPT = re.compile("-".join(["([0-9]{1,18})"] * 4))
_ANY_TOPIC = "any.topic"  # every step goes with a name, but a receipt names its own topic
STEP_FRAMING_BYTES = 60

Encoded = tuple[Any, ...]


class HasId(Protocol):
    @property
    def id(self) -> int: ...


class TypedTopic(Protocol):
    @property
    def name(self) -> str: ...

    def encode(self, value: Any, /) -> bytes: ...


class Received(Protocol):
    def hand_over(self) -> str:
        """The receipt, for a step that settles the delivery in its consumer's place."""


class Applied(NamedTuple):
    revision: int
    results: list[int | None]
    """For each step, what the plain write would have returned. A publish gives the message's id."""


@dataclass(frozen=True)
class Check:
    """A condition on a key that is not written."""

    table: str
    key: str
    _: KW_ONLY
    if_revision: int = ANY_REVISION
    if_absent: bool = False
    if_exists: bool = False

    @classmethod
    def fence(cls, fence: str) -> "Check":
        """Holds for as long as the lock that gave this fence is held."""
        parts = _FENCE.fullmatch(fence) if isinstance(fence, str) else None
        if parts is None:
            raise Invalid("a fence must be a held lock's `fence`, not its `token` or its name")
        return cls(parts["table"], parts["key"], if_revision=int(parts["token"]))

    def encode(self) -> Encoded:
        condition = encode_condition(self.if_revision, self.if_absent, self.if_exists)
        if condition == wire.ALWAYS:
            raise Invalid("a check needs one of if_revision, if_absent and if_exists")
        return ("check", encode_key(self.key), condition)


@dataclass(frozen=True)
class Put:
    table: str
    key: str
    value: Any
    _: KW_ONLY
    ttl: float | None = None
    keep_ttl: bool = False
    lease: HasId | int | None = None
    if_revision: int = ANY_REVISION
    if_absent: bool = False
    if_exists: bool = False

    def encode(self) -> Encoded:
        condition = encode_condition(self.if_revision, self.if_absent, self.if_exists)
        ttl_ms = encode_ttl(self.ttl, self.keep_ttl)
        return put_step(
            encode_key(self.key), encode_value(self.value), ttl_ms, condition, self.lease
        )


@dataclass(frozen=True)
class Delete:
    table: str
    key: str
    _: KW_ONLY
    if_revision: int = ANY_REVISION
    if_exists: bool = False

    def encode(self) -> Encoded:
        condition = encode_condition(self.if_revision, False, self.if_exists)
        return ("delete", encode_key(self.key), condition)


@dataclass(frozen=True)
class Incr:
    table: str
    key: str
    by: int = 1
    _: KW_ONLY
    ttl: float | None = None
    min: int | None = None
    max: int | None = None

    def encode(self) -> Encoded:
        by, bounds = check_integer(self.by, "the increment"), encode_bounds(self.min, self.max)
        return ("incr", encode_key(self.key), by, encode_ttl(self.ttl), *bounds)


@dataclass(frozen=True)
class Publish:
    topic: str | TypedTopic
    value: Any
    _: KW_ONLY
    key: str | None = None
    """Messages with one ordering key are handled one at a time, in order."""
    delay: float | None = None
    headers: Mapping[str, str] | None = None
    chain: str | None = None
    """The id of a chain to start, or "" for none. By default, that of the message in hand."""

    def encode(self) -> Encoded:
        encode = encode_value if isinstance(self.topic, str) else self.topic.encode
        return publish_step(encode(self.value), self.key, self.delay, self.headers, self.chain)


@dataclass(frozen=True)
class Ack:
    message: Received | str
    """Or its receipt."""

    def encode(self) -> Encoded:
        return ("ack", parse_receipt(getattr(self.message, "hand_over", lambda: self.message)()))


Step = Check | Put | Delete | Incr | Publish | Ack


def publish_step(
    value: bytes,
    key: str | None,
    delay: float | None,
    headers: Mapping[str, str] | None,
    chain: str | None = None,
) -> Encoded:
    raw_key = b"" if key is None else encode_key(key, "ordering key")
    delay_ms = limits.milliseconds(delay, "delay", limits.MAX_DELAY_SECONDS) if delay else 0
    checked = {} if headers is None else _checked(headers)
    if chain is not None:
        checked = _checked(chains.without_chain(checked) | chains.starting(chain))
    elif (cause := chains.cause.get()) and chains.CHAIN_HEADER not in checked:
        checked = _checked(checked | cause)
    return ("publish", raw_key, value, checked, delay_ms)


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise Invalid(f"headers must be a mapping, not {type(headers).__name__}")
    if len(headers) > limits.MAX_HEADERS:
        raise TooLarge(f"a message can have at most {limits.MAX_HEADERS} headers")
    for name, text in headers.items():
        encode_key(name, "header's name", limits.MAX_HEADER_LENGTH)
        if text != "":
            encode_key(text, f"header {name!r}", limits.MAX_HEADER_LENGTH)
    return dict(headers)


def parse_receipt(receipt: object) -> tuple[int, ...]:
    parts = _RECEIPT.fullmatch(receipt) if isinstance(receipt, str) else None
    if parts is None:
        raise Invalid("that is neither a received message nor its receipt")
    return tuple(map(int, parts.groups()))


def put_step(
    key: bytes, value: bytes, ttl_ms: int = 0, condition: int = 0, lease: HasId | int | None = None
) -> Encoded:
    if lease is None:
        return ("put", key, value, ttl_ms, condition)
    if ttl_ms:
        raise Invalid("give only one of lease, ttl and keep_ttl")
    return ("put", key, value, 0, condition, lease_id(lease))


def lease_id(lease: HasId | int) -> int:
    return check_integer(getattr(lease, "id", lease), "the lease's id", 1)  # type: ignore[arg-type]


def size_of(step: Encoded) -> int:
    if step[0] == "publish":
        headers_bytes = len(pack(step[3])) if step[3] else 0
        return len(step[1]) + len(step[2]) + headers_bytes + STEP_FRAMING_BYTES
    return len(step[1]) + (len(step[2]) if step[0] == "put" else 0) + STEP_FRAMING_BYTES


def encode_steps(steps: Iterable[Step]) -> Iterable[tuple[str, Encoded]]:
    for step in steps:
        if not isinstance(step, Step):
            kinds = "Check, Put, Delete, Incr, Publish or Ack"
            raise Invalid(f"a step must be a {kinds}, not {type(step).__name__}")
        if isinstance(step, Publish):
            yield check_topic_name(getattr(step.topic, "name", step.topic)), step.encode()  # type: ignore[arg-type]
        else:
            yield (
                _ANY_TOPIC if isinstance(step, Ack) else check_table_name(step.table),
                step.encode(),
            )


async def apply_steps(
    driver: Driver,
    steps: Iterable[tuple[TableView, Encoded]],
    timeout: float,
    idempotency_key: str | None,
) -> Applied:
    refuse_plain_write(driver)
    named, views, size = [], {}, 0
    for view, step in steps:
        named.append((view.name, step))
        if step[0] not in ("publish", "ack"):
            views[view.name] = view
        limits.check_key_count(len(named))
        size = checked_size(size + len(view.name) + size_of(step), 0)
    key = encode_idempotency_key(idempotency_key)
    # A large one goes alone, or with others it could take their batch over the request limit.
    joins = (
        key is None and size < limits.MAX_VALUE_BYTES and len(named) <= limits.MAX_KEYS_WHEN_JOINED
    )
    route = Route("atomic", None, timeout, writes=True, joins=joins, idempotency_key=key)
    applied = Applied(*await driver.submit(route, (named,), size))
    observe_revision(views.values(), applied.revision)
    return applied


def observe_revision(views: Iterable[TableView], revision: int) -> None:
    """So that session reads of these tables show the write."""
    for view in views:
        view.observe({wire.SEEN_REVISION: revision})
