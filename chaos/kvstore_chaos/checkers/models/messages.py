"""Messages, judged by the effects that their consumers left.

`publish` sends one message, whose value is unique, under an ordering key. It is ok if the message
was committed, and fails if it was rolled back. `owe` says that one left in doubt must arrive all
the same. `deliver` is a consumer being handed a value. The last `read` of each key gives, for each
group, the values in the order that it applied them.
"""

from collections import Counter
from collections.abc import Iterator

from kvstore_chaos.checkers.limits import Limits
from kvstore_chaos.checkers.verdict import Verdict, Violation, first_of_each
from kvstore_chaos.history import History, Operation
from kvstore_chaos.history.operations import refuse_unknown

_Value = int | str


def check_messages(history: History, limits: Limits) -> Verdict:
    refuse_unknown(history.operations, "a topic", "publish", "owe", "deliver", "read")
    sent: dict[object, dict[object, Operation]] = {}
    reads: dict[object, Operation] = {}
    promised: dict[object, list[object]] = {}
    deliveries = []
    for operation in limits.watch(history.operations):
        operation.shaped(operation.key, _Value | None)
        if operation.f in ("publish", "owe", "deliver"):
            operation.shaped(operation.value, _Value)
        if operation.f == "publish":
            sent.setdefault(operation.key, {})[operation.value] = operation
        elif operation.f == "owe":
            promised.setdefault(operation.key, []).append(operation.value)
        elif operation.f == "deliver":
            deliveries.append(operation)
        elif operation.f == "read" and operation.outcome == "ok":
            operation.shaped(operation.result, dict[str, list[_Value]])
            reads[operation.key] = operation

    violations = []
    for delivery in deliveries:
        publish = sent.get(delivery.key, {}).get(delivery.value)
        if publish is None or publish.outcome == "fail":
            message = f"message {delivery.value} was delivered, though it was never committed."
            violations.append(Violation.among("rolled-back-delivered", message, publish, delivery))
    for key, read in reads.items():
        violations += _check_key(sent.get(key, {}), promised.get(key, []), read)
    read_keys = {key for key, read in reads.items() if read.result}
    if not violations and (not read_keys or sent.keys() - read_keys):
        return Verdict("unknown", "The effects were not all read.")
    valid = "Every committed message took effect once in each group, in order, and no other."
    return Verdict.of(first_of_each(violations), valid, deliveries=len(deliveries))


def _check_key(
    sent: dict[object, Operation], promised: list[object], read: Operation
) -> Iterator[Violation]:
    # One in doubt that any group has applied was committed, and is owed to all.
    owed = promised + [value for value, publish in sent.items() if publish.outcome == "ok"]
    owed += [value for applied in read.result.values() for value in applied]
    for group, applied in read.result.items():
        counts = Counter(applied)
        for value in owed:
            if not counts[value]:
                message = f"the group {group} never applied the committed message {value}."
                yield Violation.among("lost-message", message, sent.get(value), read)
        latest: Operation | None = None
        for value, count in counts.items():
            publish = sent.get(value)
            if count > 1:
                message = f"the group {group} applied message {value} {count} times."
                yield Violation.among("applied-twice", message, publish, read)
            if publish is None or publish.outcome == "fail":
                message = f"the group {group} applied message {value}, which was never committed."
                yield Violation.among("rolled-back-delivered", message, publish, read)
            elif latest is not None and publish.outcome == "ok" and publish.end < latest.start:
                message = f"the group {group} applied {latest.value} before the earlier {value}."
                yield Violation.among("out-of-order", message, publish, latest, read)
            elif latest is None or publish.start > latest.start:
                latest = publish
