"""The Python client of kvstore. It imports nothing from the node."""

from kvstore_client.blocking import Client, Table
from kvstore_client.client import AsyncClient
from kvstore_client.dispatch.batch import TableInfo
from kvstore_client.errors import (
    Aborted,
    AlreadyExists,
    ConditionFailed,
    Conflict,
    Contention,
    Denied,
    Invalid,
    KVStoreError,
    NamespaceNotFound,
    NotFound,
    OutcomeUnknown,
    TableNotFound,
    Throttled,
    TooLarge,
    Unauthenticated,
    Unavailable,
    Unsupported,
)
from kvstore_client.table import AsyncTable, Entry

__all__ = [
    "Aborted",
    "AlreadyExists",
    "AsyncClient",
    "AsyncTable",
    "Client",
    "ConditionFailed",
    "Conflict",
    "Contention",
    "Denied",
    "Entry",
    "Invalid",
    "KVStoreError",
    "NamespaceNotFound",
    "NotFound",
    "OutcomeUnknown",
    "Table",
    "TableInfo",
    "TableNotFound",
    "Throttled",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
]
