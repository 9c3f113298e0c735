"""One client for each token. Only a token that the cluster has accepted takes up room."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from kvstore_client import AsyncClient, AsyncTable
from kvstore_client.errors import Unauthenticated

ClientFactory = Callable[[str], AsyncClient]
"""Takes a token. Its clients hold no socket, so one that is dropped need not be closed."""

MOST_TOKENS = 1024
MOST_TABLES = 1024


class Caller:
    def __init__(self, token: str, new_client: ClientFactory) -> None:
        self.token = token
        self.client = new_client(token)
        self._new_client = new_client
        self._tables: dict[str, AsyncTable[Any]] = {}

    def table(self, name: str) -> AsyncTable[Any]:
        return self._tables.get(name) or self._open(name)

    def client_for(self, table: str) -> AsyncClient:
        """For calls that name a table, so that the name counts against the bound."""
        self.table(table)
        return self.client

    def _open(self, name: str) -> AsyncTable[Any]:
        # A client remembers every name that it is given, whether or not the table exists.
        if len(self._tables) >= MOST_TABLES:
            self.client, self._tables = self._new_client(self.token), {}
        table = self._tables[name] = self.client.table(name)
        return table


class Callers:
    """Being here grants nothing: the node checks the token again with every operation."""

    def __init__(self, new_client: ClientFactory) -> None:
        self._new_client = new_client
        self._by_token: OrderedDict[str, Caller] = OrderedDict()

    def __len__(self) -> int:
        return len(self._by_token)

    def known(self, token: str) -> Caller | None:
        caller = self._by_token.get(token)
        if caller is not None:
            self._by_token.move_to_end(token)
        return caller

    async def admit(self, token: str) -> Caller:
        caller = Caller(token, self._new_client)
        try:
            await caller.client.status()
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
