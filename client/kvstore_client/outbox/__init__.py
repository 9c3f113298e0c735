"""The local message table, for data in SQLite or PostgreSQL. docs/outbox.md is the manual."""

from kvstore_client.outbox.relay import Relay
from kvstore_client.outbox.table import Outbox, Unsent

__all__ = ["Outbox", "Relay", "Unsent"]
