"""Jepsen tests many keys at once by wrapping each value as `[key value]`. This unwraps them."""

from kvstore_chaos.history.operations import Operation
from kvstore_chaos.history.values import is_pair, show


def has_independent_keys(operations: list[Operation]) -> bool:
    """True when every value is a pair, and some pair makes sense only as `[key value]`."""
    if not all(operation.key is None and is_pair(operation.value) for operation in operations):
        return False
    return any(map(_is_wrapped, operations))


def _is_wrapped(operation: Operation) -> bool:
    key, value = operation.value
    if isinstance(key, list | tuple | dict):
        return False
    if operation.f == "cas":
        return is_pair(value)
    if operation.f in ("txn", None):
        return isinstance(value, list | tuple)
    return operation.f in ("read", "r", "get", "acquire", "release") and value is None


def unwrap_keys(operations: list[Operation]) -> None:
    for operation in operations:
        if not is_pair(operation.value):
            raise operation.malformed(f"expected [key value], not {show(operation.value)}")
        operation.key, operation.value = operation.value
        if operation.result is None:
            continue
        if not is_pair(operation.result) or operation.result[0] != operation.key:
            cause = f"expected [{show(operation.key)} value], not {show(operation.result)}"
            raise operation.malformed(cause, completion=True)
        operation.result = operation.result[1]
