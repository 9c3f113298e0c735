import asyncio
import random
import time
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import pytest

from kvstore.launcher.proxy import LinkProxy


@pytest.fixture
async def link():
    """A proxy in front of a server that hands over each connection."""
    accepted = asyncio.Queue()
    async with asyncio.timeout(60), AsyncExitStack() as cleanup:

        def accept(reader, writer):
            cleanup.callback(writer.close)
            accepted.put_nowait((reader, writer))

        target = await asyncio.start_server(accept, "127.0.0.1", 0)
        proxy = LinkProxy(f"127.0.0.1:{target.sockets[0].getsockname()[1]}")
        front = await asyncio.start_server(proxy.accept, "127.0.0.1", 0)
        cleanup.callback(target.close)
        cleanup.callback(front.close)

        async def dial():
            reader, writer = await asyncio.open_connection(*front.sockets[0].getsockname())
            cleanup.callback(writer.close)
            return reader, writer

        def configure(cut=False, delay_seconds=0.0, reset=False):
            proxy.configure(cut=cut, delay_seconds=delay_seconds, reset=reset)

        yield SimpleNamespace(dial=dial, accepted=accepted.get, target=target, configure=configure)


async def is_silent(reader):
    with suppress(TimeoutError):
        await asyncio.wait_for(reader.read(1), 0.1)
        return False
    return True


async def test_a_cut_hides_even_a_close_until_it_heals(link):
    near, _ = await link.dial()
    _, far = await link.accepted()
    link.configure(cut=True)
    far.write(b"last words")
    far.close()
    assert await is_silent(near)
    link.configure()
    assert await near.read() == b"last words"


async def test_a_dead_target_closes_new_connections_only_on_a_whole_link(link):
    link.target.close()
    link.configure(cut=True)
    near, _ = await link.dial()
    assert await is_silent(near)
    link.configure()
    assert await near.read() == b""


async def test_the_stream_survives_any_series_of_cuts_and_delays(link):
    dice = random.Random(1)
    _, near = await link.dial()
    far, _ = await link.accepted()
    chunks = [dice.randbytes(dice.randrange(200_000)) for _ in range(60)]
    for chunk in chunks:
        link.configure(cut=dice.random() < 0.5, delay_seconds=dice.choice([0, 0.002, 30]))
        near.write(chunk)
        await asyncio.sleep(0.001)
    near.close()
    link.configure()
    assert await far.read() == b"".join(chunks)


async def test_a_delay_holds_each_message(link):
    _, near = await link.dial()
    far, _ = await link.accepted()
    link.configure(delay_seconds=0.1)
    sent_at = time.monotonic()
    near.write(b"x")
    await far.readexactly(1)
    assert time.monotonic() - sent_at >= 0.1


async def test_a_reset_closes_both_ends_and_the_link_still_works(link):
    near, near_writer = await link.dial()
    far, _ = await link.accepted()
    near_writer.write(b"x")
    await far.readexactly(1)
    link.configure(reset=True)
    assert (await near.read(), await far.read()) == (b"", b"")
    (await link.dial())[1].write(b"again")
    assert await (await link.accepted())[0].readexactly(5) == b"again"
