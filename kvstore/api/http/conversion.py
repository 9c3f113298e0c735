"""Between bodies and stored bytes. Large ones convert on a thread.

A megabyte of tiny lists takes about a second to convert, and a leader whose loop stalls for
that long is replaced.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import Raw

from kvstore.api.http.responses import BYTES, JSON
from kvstore.api.json_values import from_json, to_json
from kvstore_client import AsyncClient, AsyncTable
from kvstore_client.limits import KIB
from kvstore_client.values import decode_value, encode_value

T = TypeVar("T")

_LARGE_BYTES = 16 * KIB
# Only one, so that one decoded body is in memory at a time and the loop has one rival for the GIL.
_worker = ThreadPoolExecutor(1, "http-conversion")


def stored_table(client: AsyncClient, name: str, session: str | None = None) -> AsyncTable[bytes]:
    """A handle that takes and gives values as they are stored, leaving them to `convert`."""
    table = client.table(name, session=session)
    table._encode = table._decode = bytes
    return table


async def convert(function: Callable[[Any], T], source: Any, size_bytes: int) -> T:
    if size_bytes <= _LARGE_BYTES:
        return function(source)
    return await asyncio.get_running_loop().run_in_executor(_worker, function, source)


def json_to_stored(body: bytes) -> bytes:
    return encode_value(from_json(body))


def stored_to_json(stored: bytes) -> Raw:
    return Raw(to_json(decode_value(stored)))


def stored_to_body(stored: bytes) -> tuple[str, bytes]:
    """The media type and the body."""
    value = decode_value(stored)
    return (BYTES, value) if isinstance(value, bytes) else (JSON, to_json(value))
