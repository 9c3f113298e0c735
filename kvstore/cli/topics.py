"""`kvstore topic`. Messages come out as one JSON object a line, as they do over HTTP."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Annotated, Any

import typer

from kvstore.api import json_messages
from kvstore.api.json_values import to_json
from kvstore.cli.exits import Failure
from kvstore.cli.options import AsJson, IdempotencyKey, command_group, with_client
from kvstore.cli.output import print_json, print_table
from kvstore.cli.values import read_value
from kvstore_client import Client, Invalid
from kvstore_client.messaging import GroupSettings
from kvstore_client.messaging.halves import DEFAULT_CHECK_AFTER

topic = command_group("Manage topics, and publish, receive and settle their messages.")

Topic = Annotated[str, typer.Argument(metavar="TOPIC", help="NAMESPACE.TOPIC")]
Producer = Annotated[str, typer.Argument(metavar="PRODUCER", help="NAMESPACE.NAME")]
Group = Annotated[str, typer.Argument(help="NAME, or NAMESPACE.NAME for another namespace's.")]
Word = Annotated[str, typer.Argument()]
Value = Annotated[str, typer.Argument(help="JSON, or a plain word. - reads standard input.")]
Key = Annotated[str | None, typer.Option(help="Messages with one key are handled in order.")]
Seconds = Annotated[float | None, typer.Option(metavar="SECONDS")]
Headers = Annotated[list[str] | None, typer.Option(metavar="NAME=TEXT", help="Repeatable.")]
Text = Annotated[bool, typer.Option("--text", help="Send it as a string, unparsed.")]
Bytes = Annotated[bool, typer.Option("--bytes", help="Send it as bytes.")]


def _command(function: Callable[..., None]) -> None:
    topic.command(function.__name__.rstrip("_"))(with_client(function))


# Topics


@_command
def create(
    kv: Client,
    name: Topic,
    max_messages: int | None = None,
    max_bytes: int | None = None,
    exist_ok: Annotated[bool, typer.Option("--exist-ok", help="Only set its limits.")] = False,
) -> None:
    """Create a topic."""
    make = kv.ensure_topic if exist_ok else kv.create_topic
    make(name, max_messages=max_messages, max_bytes=max_bytes)


@_command
def list_(kv: Client, namespace: str | None = None, as_json: AsJson = False) -> None:
    """List the topics that the token owns."""
    found = kv.list_topics(namespace)
    if as_json:
        print_json(to_json(found))
    else:
        rows = [(t.name, t.messages, len(t.groups), sum(g.dead for g in t.groups)) for t in found]
        print_table(("TOPIC", "UNFINISHED", "GROUPS", "DEAD"), rows)


@_command
def show(kv: Client, name: Topic, as_json: AsJson = False) -> None:
    """Show a topic's groups, or with --json all about it."""
    info = kv.topic(name).info()
    if as_json:
        print_json(to_json(info))
    else:
        rows = [(g.name, g.unfinished, g.ready, g.in_flight, g.dead) for g in info.groups]
        print_table(("GROUP", "UNFINISHED", "READY", "IN FLIGHT", "DEAD"), rows)


@_command
def drop(kv: Client, name: Topic) -> None:
    """Drop a topic, with its groups and its messages."""
    kv.drop_topic(name)


@_command
def grant(
    kv: Client, name: Topic, namespace: Word, subscribe: bool = True, publish: bool = False
) -> None:
    """Set what another namespace may do with a topic."""
    kv.topic(name).grant(namespace, subscribe=subscribe, publish=publish)


@_command
def revoke(kv: Client, name: Topic, namespace: Word) -> None:
    """Take a namespace's rights back. Its groups stay until they are unsubscribed."""
    kv.topic(name).revoke(namespace)


@_command
def capture(
    kv: Client,
    table: Word,
    name: Annotated[str | None, typer.Argument(metavar="[TOPIC]")] = None,
    stop: Annotated[bool, typer.Option("--stop")] = False,
) -> None:
    """Publish a table's changes to a topic, or --stop."""
    if stop == (name is not None):
        raise Invalid("give either a TOPIC or --stop")
    kv.capture(table, name)


@_command
def allow(
    kv: Client,
    namespace: Word,
    bases: Annotated[list[str] | None, typer.Argument(metavar="[BASE_URL...]")] = None,
    none: Annotated[bool, typer.Option("--none", help="Allow none at all.")] = False,
) -> None:
    """Print the base URLs that a namespace may push to. The admin can give a new list."""
    if none and bases:
        raise Invalid("give either base URLs or --none")
    if none or bases:
        kv.allow_push(namespace, bases or [])
    print_table(("BASE URL",), [(base,) for base in kv.list_allowed_push(namespace)])


# Publishing


@_command
def publish(
    kv: Client,
    name: Topic,
    value: Value = "-",
    key: Key = None,
    delay: Seconds = None,
    header: Headers = None,
    text: Text = False,
    as_bytes: Bytes = False,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Publish a message and print its id."""
    rest: dict[str, Any] = {"key": key, "delay": delay, "idempotency_key": idempotency_key}
    content = read_value(value, text, as_bytes)
    print(kv.topic(name).publish(content, headers=_headers(header), **rest))


@_command
def progress(kv: Client, name: Topic, id: int) -> None:
    """Print which groups have finished a message."""
    found = kv.topic(name).progress(id)
    print_json(to_json(asdict(found) | {"groups": json_messages.standings(found.groups)}))


@_command
def unfinished(kv: Client, name: Topic, older_than: Seconds = None) -> None:
    """Print the messages that some group has not finished, oldest first."""
    _print_all(map(json_messages.pending, kv.topic(name).unfinished(older_than=older_than or 0)))


@_command
def prepare(
    kv: Client,
    producer: Producer,
    id: Word,
    name: Topic,
    value: Value = "-",
    key: Key = None,
    delay: Seconds = None,
    header: Headers = None,
    text: Text = False,
    as_bytes: Bytes = False,
    check_after: Annotated[float, typer.Option(metavar="SECONDS")] = DEFAULT_CHECK_AFTER,
) -> None:
    """Prepare a half message."""
    rest: dict[str, Any] = {"key": key, "delay": delay, "check_after": check_after}
    content = read_value(value, text, as_bytes)
    kv.producer(producer).prepare(name, content, id=id, headers=_headers(header), **rest)


@_command
def commit(kv: Client, producer: Producer, id: Word) -> None:
    """Publish a half message and print its id in the topic."""
    print(kv.producer(producer).commit(id))


@_command
def rollback(kv: Client, producer: Producer, id: Word) -> None:
    """Withdraw a half message."""
    kv.producer(producer).rollback(id)


@_command
def undecided(kv: Client, producer: Producer) -> None:
    """Print the undecided half messages, the parked among them."""
    _print_all(kv.producer(producer).undecided())


@_command
def resume(kv: Client, producer: Producer) -> None:
    """Check back on the parked half messages again, and print how many."""
    print(kv.producer(producer).resume())


# Consuming


@_command
def subscribe(
    kv: Client,
    name: Topic,
    group: Group,
    visibility: Seconds = None,
    retry: Annotated[
        list[float] | None, typer.Option(metavar="SECONDS", help="Once for each gap.")
    ] = None,
    max_attempts: int | None = None,
    push: Annotated[str | None, typer.Option(metavar="URL", help="Prints the secret.")] = None,
    secret_stdin: Annotated[
        bool, typer.Option("--secret-stdin", help="Read a new signing secret.")
    ] = False,
) -> None:
    """Create a group, or change the settings that are given."""
    settings = GroupSettings(visibility=visibility, retry=retry or None, max_attempts=max_attempts)
    if push is not None:
        secret = (
            read_value("-", True, False).removeprefix("\ufeff").strip() if secret_stdin else None
        )
        print(kv.topic(name).push(group, push, secret=secret, **settings))
    elif secret_stdin:
        raise Invalid("--secret-stdin goes only with --push")
    else:
        kv.topic(name).subscribe(group, **settings)


@_command
def unsubscribe(kv: Client, name: Topic, group: Group) -> None:
    """Drop a group, and all that it has not finished."""
    kv.topic(name).group(group).drop()


@_command
def receive(
    kv: Client,
    name: Topic,
    group: Group,
    most: int = 1,
    wait: Seconds = None,
    visibility: Seconds = None,
    ack: Annotated[bool, typer.Option("--ack", help="Acknowledge them once printed.")] = False,
) -> None:
    """Take messages and print them with their receipts. Exits 1 if there are none."""
    messages = kv.topic(name).group(group).receive(most, wait=wait or 0, visibility=visibility)
    if not messages:
        raise Failure(f"{name} has no message ready for {group}")
    _print_all(json_messages.received(message._inner) for message in messages)
    sys.stdout.buffer.flush()
    for message in messages if ack else ():
        message.ack()


@_command
def ack(kv: Client, receipt: Word) -> None:
    """Finish a message."""
    kv.delivery(receipt).ack()


@_command
def retry(kv: Client, receipt: Word, error: str = "", delay: Seconds = None) -> None:
    """Fail an attempt."""
    kv.delivery(receipt).retry(error, delay=delay)


@_command
def reject(kv: Client, receipt: Word, error: str = "") -> None:
    """Make a message a dead letter at once."""
    kv.delivery(receipt).reject(error)


@_command
def release(kv: Client, receipt: Word) -> None:
    """Give a message back, with no attempt counted."""
    kv.delivery(receipt).release()


@_command
def extend(kv: Client, receipt: Word, seconds: Seconds = None) -> None:
    """Move a delivery's timeout to this long from now."""
    kv.delivery(receipt).extend(seconds)


@_command
def dead(kv: Client, name: Topic, group: Group) -> None:
    """Print a group's dead letters."""
    _print_all(map(json_messages.dead, kv.topic(name).group(group).dead_letters()))


@_command
def replay(
    kv: Client, name: Topic, group: Group, ids: Annotated[list[int] | None, typer.Argument()] = None
) -> None:
    """Give these dead letters, or all, new attempts. Prints how many."""
    print(kv.topic(name).group(group).replay(ids or None))


@_command
def discard(kv: Client, name: Topic, group: Group, ids: list[int]) -> None:
    """Count these dead letters as finished. Prints how many."""
    print(kv.topic(name).group(group).drop_dead_letters(ids))


def _headers(pairs: list[str] | None) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, equals, text in (pair.partition("=") for pair in pairs or ()):
        if not equals or name in headers:
            raise Invalid(f"give the header {name!r:.80} once, as NAME=TEXT")
        headers[name] = text
    return headers


def _print_all(messages: Iterable[Any]) -> None:
    for message in messages:
        print_json(to_json(message))
