"""Namespaces, with their tokens, quotas and tables. Ids come from one counter, and never repeat."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from kvstore.protocol import Record, encode
from kvstore.state import keys
from kvstore.state.members import Membership
from kvstore.storage.store import Store
from kvstore_client.errors import Denied, Invalid, NamespaceNotFound, TableNotFound

MAIN_TOKEN = "main"

_LAST_ID_KEY = b"#"

TokenHash = Annotated[bytes, Meta(min_length=32, max_length=32)]


class Namespace(Record):
    id: int
    name: str
    token_id: int
    token_hash: bytes


class Token(Record):
    """One beside its namespace's main token."""

    id: int
    namespace: str
    name: str
    hash: bytes
    read_only: bool


class Quota(Record):
    max_bytes: int | None = None
    max_rate: int | None = None


class Table(Record):
    id: int
    name: str
    namespace_id: int
    mode: str
    settings: dict[str, Any]
    uses_leader: bool
    readers: list[str] = []
    """Other namespaces that may read it."""
    topic_id: int = 0
    """Where its changes are published, if anywhere."""

    @property
    def prefix(self) -> bytes:
        return keys.DATA + keys.number(self.id)

    def describe(self) -> dict[str, Any]:
        fields = ("name", "id", "mode", "settings", "uses_leader")
        return {field: getattr(self, field) for field in fields}


@dataclass(frozen=True, slots=True)
class Caller:
    token_id: int
    namespace: Namespace | None
    """None for the admin."""
    token_name: str = MAIN_TOKEN
    read_only: bool = False

    @property
    def id(self) -> int:
        return 0 if self.namespace is None else self.namespace.id

    @property
    def actor(self) -> str:
        return "admin" if self.namespace is None else f"{self.namespace.name}/{self.token_name}"

    @property
    def party(self) -> str:
        """Its name among a transaction's participants."""
        return "(admin)" if self.namespace is None else self.namespace.name

    def describe(self) -> dict[str, Any]:
        return {
            "namespace": self.namespace and self.namespace.name,
            "name": self.token_name,
            "read_only": self.read_only,
            "admin": self.namespace is None,
        }

    def reaches(self, name: str) -> bool:
        """`name` is a namespace's or a table's."""
        return self.namespace is None or name.partition(".")[0] == self.namespace.name

    def require_reach(self, name: str) -> None:
        """Goes by the name alone, so that a refusal tells nothing of what exists."""
        if self.namespace is not None and not self.reaches(name):
            own = self.namespace.name
            raise Denied(f"this token reaches only the namespace {own!r}, and what others grant it")

    def require_admin(self) -> None:
        if self.namespace is not None:
            raise Denied("only the admin token may do this")


ADMIN = Caller(0, None)


class Catalog:
    def __init__(self) -> None:
        self.version = 0
        """Changes whenever this node's copy does."""

    def load(self, store: Store) -> None:
        self._store = store
        self.version += 1
        self.last_id = int.from_bytes(store.get(_LAST_ID_KEY) or b"")
        self.members = msgspec.msgpack.decode(store.get(keys.MEMBERS) or b"\x90", type=Membership)
        self.namespaces: dict[str, Namespace] = {}
        self.tables: dict[str, Table] = {}
        self.tables_by_id: dict[int, Table] = {}
        self.captures: set[int] = set()
        """The ids of the tables whose changes are published."""
        self.tokens: dict[int, dict[str, Token]] = {}
        """By their namespace's id, and their name."""
        self.callers_by_hash: dict[bytes, Caller] = {}
        self.callers_by_id: dict[int, Caller] = {ADMIN.token_id: ADMIN}
        for _, row in store.scan(*keys.of_kind(keys.NAMESPACE)):
            self._index_namespace(msgspec.msgpack.decode(row, type=Namespace))
        for _, row in store.scan(*keys.of_kind(keys.TOKEN)):
            self._index_token(msgspec.msgpack.decode(row, type=Token))
        self._quotas = {
            keys.number_in(key): msgspec.msgpack.decode(row, type=Quota)
            for key, row in store.scan(*keys.of_kind(keys.QUOTA))
        }
        for _, row in store.scan(*keys.of_kind(keys.TABLE)):
            self._index_table(msgspec.msgpack.decode(row, type=Table))

    def namespace(self, name: str) -> Namespace:
        if name not in self.namespaces:
            raise NamespaceNotFound(f"there is no namespace {name!r}")
        return self.namespaces[name]

    def quota(self, namespace: Namespace) -> Quota:
        return self._quotas.get(namespace.id) or Quota()

    def require_unused(self, token_hash: bytes) -> None:
        if token_hash in self.callers_by_hash:
            raise Invalid("that token is already in use")

    def table(self, name: str) -> Table:
        table = self.tables.get(name)
        if table is None:
            raise TableNotFound(f"there is no table {name!r}")
        return table

    def reachable_table(self, caller: Caller, name: str, only_reading: bool) -> Table:
        table = self.tables.get(name)
        if caller.namespace is not None:
            granted = only_reading and table is not None and caller.namespace.name in table.readers
            if not granted:
                caller.require_reach(name)
        return table or self.table(name)

    def was_dropped(self, table_id: int) -> bool:
        """False for a table so new that this node has not heard of it."""
        return table_id <= self.last_id and table_id not in self.tables_by_id

    def new_id(self) -> int:
        self.last_id += 1
        self._store.put(_LAST_ID_KEY, keys.number(self.last_id))
        return self.last_id

    def save_members(self, members: Membership) -> None:
        self._change(keys.MEMBERS, encode(members))
        self.members = members

    def save_namespace(self, namespace: Namespace) -> None:
        if former := self.namespaces.get(namespace.name):
            del self.callers_by_hash[former.token_hash], self.callers_by_id[former.token_id]
        self._change(keys.NAMESPACE + namespace.name.encode(), encode(namespace))
        self._index_namespace(namespace)

    def remove_namespace(self, name: str) -> None:
        namespace = self.namespaces[name]
        for token in list(self.tokens[namespace.id].values()):
            self.remove_token(token)
        self.save_quota(namespace, Quota())
        del self.namespaces[name], self.tokens[namespace.id], self._quotas[namespace.id]
        del self.callers_by_hash[namespace.token_hash], self.callers_by_id[namespace.token_id]
        self._change(keys.NAMESPACE + name.encode(), b"")

    def add_token(self, token: Token) -> None:
        self._change(keys.TOKEN + keys.number(token.id), encode(token))
        self._index_token(token)

    def remove_token(self, token: Token) -> None:
        del self.tokens[self.namespaces[token.namespace].id][token.name]
        del self.callers_by_hash[token.hash], self.callers_by_id[token.id]
        self._change(keys.TOKEN + keys.number(token.id), b"")

    def save_quota(self, namespace: Namespace, quota: Quota) -> None:
        self._quotas[namespace.id] = quota
        row = b"" if quota == Quota() else encode(quota)
        self._change(keys.QUOTA + keys.number(namespace.id), row)

    def save_table(self, table: Table) -> None:
        row = encode(table)
        self._change(keys.TABLE + table.name.encode(), row)
        self._index_table(msgspec.msgpack.decode(row, type=Table))  # just as a restart would

    def remove_table(self, table: Table) -> None:
        del self.tables[table.name], self.tables_by_id[table.id]
        self.captures.discard(table.id)
        self._change(keys.TABLE + table.name.encode(), b"")
        self._store.drop_range(keys.of_table(table.id))

    def _change(self, key: bytes, row: bytes) -> None:
        self._store.put(key, row)
        self.version += 1

    def _index_namespace(self, namespace: Namespace) -> None:
        self.namespaces[namespace.name] = namespace
        caller = Caller(namespace.token_id, namespace)
        self.callers_by_hash[namespace.token_hash] = self.callers_by_id[caller.token_id] = caller
        # Their callers hold the namespace, which must be what a restart would load.
        for token in list(self.tokens.setdefault(namespace.id, {}).values()):
            self._index_token(token)

    def _index_token(self, token: Token) -> None:
        namespace = self.namespaces[token.namespace]
        self.tokens[namespace.id][token.name] = token
        caller = Caller(token.id, namespace, token.name, token.read_only)
        self.callers_by_hash[token.hash] = self.callers_by_id[token.id] = caller

    def _index_table(self, table: Table) -> None:
        self.tables[table.name] = self.tables_by_id[table.id] = table
        (self.captures.add if table.topic_id else self.captures.discard)(table.id)
