"""Services that ask as fast as they can, and take no notice of being refused."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from kvstore.protocol import Outcome, Request, encode
from kvstore_bench.systems import BenchError, http_request
from kvstore_client import AsyncClient, AsyncTable, Throttled, limits, wire
from kvstore_client.addresses import split_address

_TABLE = "loud.strong"
_VALUE = random.Random(0).randbytes(256)
_LARGE_VALUE = random.Random(0).randbytes(64 * limits.KIB)
_CLIENTS = 4

Call = Callable[[AsyncTable[Any], str], Awaitable[object]]


@dataclass(frozen=True)
class Target:
    url: str = field(repr=False)
    address: str
    http: str
    token: str = field(repr=False)
    table_id: int


@dataclass
class Tally:
    served: int = 0
    refused: int = 0


async def _through_clients(
    name: str, call: Call, callers: int, target: Target, tally: Tally
) -> None:
    async def insist(table: AsyncTable[Any], key: str) -> None:
        while True:
            try:
                await call(table, key)
                tally.served += 1
            except Throttled:
                tally.refused += 1

    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(AsyncClient(target.url)) for _ in range(_CLIENTS)
        ]
        tables = [client.table(name) for client in clients]
        await asyncio.gather(*(insist(tables[n % _CLIENTS], f"key{n}") for n in range(callers)))


async def _over_http(target: Target, tally: Tally) -> None:
    """Without a client library, whose own work would take a third of a processor from the nodes."""
    address, body = target.http.removeprefix("http://"), b'"%b"' % (b"x" * 256)

    async def insist(key: str) -> None:
        authorization = f"Authorization: Bearer {target.token}"
        request = http_request(f"PUT /v1/kv/{_TABLE}/{key}", address, body, authorization)
        reader, writer = await asyncio.open_connection(*split_address(address))
        with contextlib.closing(writer):
            while True:
                writer.write(request)
                status = (await reader.readuntil(b"}")).split(maxsplit=2)[1]
                if status not in (b"200", b"429"):
                    raise BenchError(f"the flooder got HTTP {status.decode()}")
                tally.served += status == b"200"
                tally.refused += status == b"429"

    await asyncio.gather(*(insist(f"key{number}") for number in range(64)))


async def _without_waiting(target: Target, tally: Tally) -> None:
    """One get to a frame, for as long as the socket takes them."""
    reader, writer = await asyncio.open_connection(*split_address(target.address))
    request = Request(
        1, target.token, "get", _TABLE, target.table_id, msgspec.Raw(encode([b"key0"]))
    )
    frames = wire.frame(encode(request)) * 100

    async def send() -> None:
        while True:
            writer.write(frames)
            await writer.drain()
            await asyncio.sleep(0)

    async def count() -> None:
        bodies = wire.FrameReader(limits.MAX_REPLY_BYTES)
        decode = msgspec.msgpack.Decoder(tuple[int, Any, Outcome]).decode
        while data := await reader.read(limits.MIB):
            for body in bodies.feed(data):
                refusal = decode(body)[2].refusal
                tally.served += refusal is None
                tally.refused += refusal is not None
        raise ConnectionError("the node closed the flooder's connection")

    try:
        await asyncio.gather(send(), count())
    finally:
        writer.transport.abort()


async def _scan(table: AsyncTable[Any], _: str) -> object:
    return [entry async for entry in table.scan(limit=1000)]


FLOODS: dict[str, Callable[[Target, Tally], Coroutine[Any, Any, None]]] = {
    "puts": partial(_through_clients, _TABLE, lambda table, key: table.put(key, _VALUE), 512),
    "gets": partial(_through_clients, _TABLE, lambda table, key: table.get(key), 512),
    "scans": partial(_through_clients, _TABLE, _scan, 16),
    "large": partial(_through_clients, _TABLE, lambda t, key: t.put(f"z{key}", _LARGE_VALUE), 64),
    "eventual": partial(_through_clients, "loud.eventual", lambda t, key: t.put(key, _VALUE), 512),
    "http": _over_http,
    "frames": _without_waiting,
}


async def flood(name: str, target: Target, seconds: float) -> Tally:
    tally = Tally()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(FLOODS[name](target, tally), seconds)
    return tally
