"""HTTP requests whose failures say whether a write may have been applied."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import aiohttp

from kvstore_client import OutcomeUnknown, Unavailable


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes


class Web:
    """Sends each request once, and moves to the next of its servers after a failure."""

    def __init__(self, servers: Sequence[str], timeout: float, token: str | None = None) -> None:
        self._servers = list(servers)
        self._timeout = timeout
        self._deadlines: dict[asyncio.Timeout, str] = {}
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._session = aiohttp.ClientSession(headers=headers)
        # Or it would repeat a PUT whose connection broke, and the write could apply twice.
        self._session._retry_connection = False

    async def send(
        self, method: str, path: str, *, writes: bool, timeout: float | None = None, **options: Any
    ) -> Answer:
        server, deadline = self._servers[0], asyncio.timeout(timeout or self._timeout)
        self._deadlines[deadline] = server
        try:
            async with deadline, self._session.request(method, server + path, **options) as answer:
                return Answer(answer.status, answer.headers, await answer.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            self._servers.append(self._servers.pop(0))
            in_doubt = writes and not isinstance(error, aiohttp.ClientConnectorError)
            raise (OutcomeUnknown if in_doubt else Unavailable)(f"{server}: {error!r}") from None
        finally:
            del self._deadlines[deadline]

    def reset(self, server: str) -> None:
        """Breaks the connections on which that server owes an answer."""
        for deadline, asked in self._deadlines.items():
            if asked == server and not deadline.expired():
                deadline.reschedule(0)

    async def close(self) -> None:
        await self._session.close()
