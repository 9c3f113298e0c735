"""Between bodies and stored bytes. Large ones convert on a thread.

A megabyte of tiny lists takes about a second to convert, and a leader whose loop stalls for
that long is replaced.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, ClassVar, TypeVar

from msgspec import Raw

from kvstore.api.http.responses import BYTES, JSON
from kvstore.api.json_values import from_json, to_json
from kvstore_client import AsyncClient, AsyncTable
from kvstore_client.errors import Unavailable
from kvstore_client.limits import KIB, MIB
from kvstore_client.values import decode_value, encode_value

T = TypeVar("T")

_LARGE_BYTES = 16 * KIB
# Only one, so that one decoded body is in memory at a time and the loop has one rival for the GIL.
_worker = ThreadPoolExecutor(1, "http-conversion")
_MOST_WAITING_BYTES = 96 * MIB


class Converter:
    """One token's way to the thread. Each has one job there at a time, so they take turns."""

    _all_waiting_bytes: ClassVar[int] = 0

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._jobs = 0  # the lock is free while its next holder waits for a turn of the node

    async def run(self, function: Callable[[Any], T], source: Any, size_bytes: int) -> T:
        if Converter._all_waiting_bytes > _MOST_WAITING_BYTES and self._jobs:
            raise Unavailable("too many large values are waiting to be converted; try again")
        Converter._all_waiting_bytes += size_bytes
        self._jobs += 1
        try:
            async with self._turn:
                return await asyncio.get_running_loop().run_in_executor(_worker, function, source)
        finally:
            Converter._all_waiting_bytes -= size_bytes
            self._jobs -= 1


CONVERTER: ContextVar[Converter] = ContextVar("converter")
"""That of the request's token."""


def stored_table(client: AsyncClient, name: str, session: str | None = None) -> AsyncTable[bytes]:
    """A handle that takes and gives values as they are stored, leaving them to `convert`."""
    table = client.table(name, session=session)
    table._encode = table._decode = bytes
    return table


async def convert(function: Callable[[Any], T], source: Any, size_bytes: int) -> T:
    if size_bytes <= _LARGE_BYTES:
        return function(source)
    return await CONVERTER.get().run(function, source, size_bytes)


def json_to_stored(body: bytes) -> bytes:
    return encode_value(from_json(body))


def stored_to_json(stored: bytes) -> Raw:
    return Raw(to_json(decode_value(stored)))


def stored_to_body(stored: bytes) -> tuple[str, bytes]:
    """The media type and the body."""
    value = decode_value(stored)
    return (BYTES, value) if isinstance(value, bytes) else (JSON, to_json(value))
