"""A scan as a series of pages."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from kvstore_client import limits
from kvstore_client.arguments import encode_bound, key_range

PageRequest = tuple[bytes, bytes, int, bool]


async def pages(
    fetch: Callable[[PageRequest], Awaitable[Any]],
    prefix: str,
    start: str | None = None,
    end: str | None = None,
    after: str | None = None,
    limit: int | None = None,
    reverse: bool = False,
) -> AsyncIterator[list[tuple[bytes, bytes]]]:
    low, high = key_range(prefix, start, end)
    cursor = None if after is None else encode_bound(after, "after")
    remaining = limits.MAX_INTEGER if limit is None else limits.check_integer(limit, "limit", 0)
    while remaining:
        if cursor is not None:
            low, high = (low, min(high, cursor)) if reverse else (max(low, cursor + b"\0"), high)
        size = min(remaining, limits.MAX_BATCH_OPERATIONS)
        rows, cursor = await fetch((low, high, size, bool(reverse)))
        yield rows
        remaining = 0 if cursor is None else remaining - len(rows)
