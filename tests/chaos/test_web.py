import asyncio
import socket

import pytest

from kvstore_chaos.real.web import Web
from kvstore_client import OutcomeUnknown, Unavailable


@pytest.fixture
async def server():
    """Answers /ok, drops the connection at /drop, and stays silent at anything else."""
    requests = asyncio.Queue()

    async def serve(reader, writer):
        try:
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                requests.put_nowait(path)
                if path == b"/drop":
                    return
                if path == b"/ok":
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        except asyncio.IncompleteReadError:
            pass
        finally:
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        web = Web([url], timeout=60)
        yield web, url, requests
        await web.close()


async def test_a_write_whose_connection_breaks_is_in_doubt_and_is_not_sent_again(server):
    web, _, requests = server
    await web.send("PUT", "/ok", writes=True)
    with pytest.raises(OutcomeUnknown):
        await web.send("PUT", "/drop", writes=True)
    assert requests.qsize() == 2


@pytest.mark.parametrize(("writes", "error"), [(True, OutcomeUnknown), (False, Unavailable)])
async def test_a_reset_ends_a_request_that_is_under_way(server, writes, error):
    web, url, requests = server
    request = asyncio.create_task(web.send("POST", "/silent", writes=writes))
    await requests.get()
    web.reset(url)
    with pytest.raises(error):
        await asyncio.wait_for(request, 30)


async def test_a_refused_write_was_not_applied_and_the_next_goes_elsewhere(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        web = Web([f"http://127.0.0.1:{closed.getsockname()[1]}", server[1]], timeout=5)
        with pytest.raises(Unavailable):
            await web.send("PUT", "/ok", writes=True)
        assert (await web.send("PUT", "/ok", writes=True)).status == 200
        await web.close()
