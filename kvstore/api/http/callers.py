"""One client for each token. Only a token that the cluster has accepted takes up room."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache, partial

from kvstore.api.http.conversion import Converter, stored_table
from kvstore_client import AsyncClient, AsyncTable
from kvstore_client.errors import Unauthenticated, Unavailable

ClientFactory = Callable[[str], AsyncClient]
"""Takes a token. Its clients hold no socket, so one that is dropped need not be closed."""

MOST_TOKENS = 1024
_MOST_TABLES = 256
MOST_PAGES = 16
_PAGE_WAIT_SECONDS = 5


class Caller:
    __slots__ = ("_latest_session", "_pages", "client", "converter", "large_document", "table")

    def __init__(self, client: AsyncClient) -> None:
        self.client = client
        self.converter = Converter()
        self.large_document = asyncio.Lock()
        """Held by the one request with a large body decoded, at up to 25 times its size."""
        # Bounded, since any name gets a handle, whether or not the table exists.
        self.table: Callable[[str], AsyncTable[bytes]] = lru_cache(_MOST_TABLES)(
            partial(stored_table, client)
        )
        self._latest_session: tuple[object, object, str] = (None, None, "")
        self._pages = asyncio.Semaphore(MOST_PAGES)

    @asynccontextmanager
    async def making_page(self) -> AsyncIterator[None]:
        """A page may take several reads, and between them nothing counts what it holds."""
        try:
            async with asyncio.timeout(_PAGE_WAIT_SECONDS):
                await self._pages.acquire()
        except TimeoutError:
            raise Unavailable("too many of this token's pages are being read; try again") from None
        try:
            yield
        finally:
            self._pages.release()

    def session_token(self, table: AsyncTable[bytes]) -> str:
        """Encoded once for all the requests that shared a batch. What was seen is only replaced."""
        former, seen, token = self._latest_session
        if former is not table or seen is not table._view.seen:
            token = table.session_token()
            self._latest_session = (table, table._view.seen, token)
        return token


class Callers:
    """Being here grants nothing: the node checks the token again with every operation."""

    def __init__(self, new_client: ClientFactory) -> None:
        self._new_client = new_client
        self._by_token: OrderedDict[str, Caller] = OrderedDict()

    def known(self, token: str) -> Caller | None:
        caller = self._by_token.get(token)
        if caller is not None:
            self._by_token.move_to_end(token)
        return caller

    async def admit(self, token: str) -> Caller:
        caller = Caller(self._new_client(token))
        try:
            await caller.client.whoami()
        except BaseException:
            await caller.client.close()
            raise
        caller = self._by_token.setdefault(token, caller)
        if len(self._by_token) > MOST_TOKENS:
            self._by_token.popitem(last=False)
        return caller

    def forget(self, token: str) -> None:
        self._by_token.pop(token, None)


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    if not token or scheme.lower() != "bearer":
        raise Unauthenticated("send the header 'Authorization: Bearer TOKEN'")
    return token.strip(" \t")
