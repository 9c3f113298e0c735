"""All that a replication mode needs, under names that stay. See docs/writing-a-mode.md.

The quorum mode imports nothing else of this project, and import-linter keeps it so.
"""

from kvstore.ports import Callback, StorageError, Volume
from kvstore.protocol import (
    DELETE,
    GET,
    GET_MANY,
    PUT,
    PUT_MANY,
    SCAN,
    Delete,
    Outcome,
    Put,
    PutMany,
    Record,
    Scan,
    Verb,
    encode,
)
from kvstore.replication.durable import DurableStore, fill_store
from kvstore.replication.plugin import Batch, Context, Done, Mode, Restorable, Traits
from kvstore.replication.transfer import (
    Chunk,
    Pull,
    Receiver,
    Rows,
    Sender,
    Source,
    log_bytes_to_keep,
)
from kvstore.replication.vouching import can_vouch
from kvstore.settings import TICK_SECONDS
from kvstore.state import keys, reading
from kvstore.state.catalog import Catalog, Table
from kvstore.state.members import SLOTS, Group, Membership, count_in, majority_of, witnesses_of
from kvstore.storage.segments import Health
from kvstore_client import limits, wire
from kvstore_client.errors import Invalid, KVStoreError, TooLarge, Unsupported

__all__ = [
    "DELETE",
    "GET",
    "GET_MANY",
    "PUT",
    "PUT_MANY",
    "SCAN",
    "SLOTS",
    "TICK_SECONDS",
    "Batch",
    "Callback",
    "Catalog",
    "Chunk",
    "Context",
    "Delete",
    "Done",
    "DurableStore",
    "Group",
    "Health",
    "Invalid",
    "KVStoreError",
    "Membership",
    "Mode",
    "Outcome",
    "Pull",
    "Put",
    "PutMany",
    "Receiver",
    "Record",
    "Restorable",
    "Rows",
    "Scan",
    "Sender",
    "Source",
    "StorageError",
    "Table",
    "TooLarge",
    "Traits",
    "Unsupported",
    "Verb",
    "Volume",
    "can_vouch",
    "count_in",
    "encode",
    "fill_store",
    "keys",
    "limits",
    "log_bytes_to_keep",
    "majority_of",
    "reading",
    "wire",
    "witnesses_of",
]
