"""Which keys are on which lease.

The index is exact and goes both ways, so neither ending a lease nor taking a key off it has to
read a value. Their work therefore follows the number of keys, however large the values are.
"""

from kvstore.state import keys
from kvstore.storage.store import Store


class Attachments:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.tables: set[bytes] = set()
        """The prefixes of those that may have a key on a lease. Writes to others skip the index."""
        low, end = keys.of_kind(keys.LEASE_OF)
        while first := next(store.scan(low, end), None):
            key = first[0][1:]
            self.tables.add(key[: keys.DATA_PREFIX_BYTES])
            low = keys.LEASE_OF + keys.of_table(keys.number_in(key))[1]

    def lease_of(self, key: bytes) -> int:
        """0 for none."""
        if key[: keys.DATA_PREFIX_BYTES] not in self.tables:
            return 0
        return int.from_bytes(self._store.get(keys.LEASE_OF + key) or b"")

    def count(self, lease_id: int) -> int:
        return int.from_bytes(self._store.get(_prefix(lease_id)) or b"")

    def keys_of(self, lease_id: int) -> list[bytes]:
        prefix = _prefix(lease_id)
        rows = self._store.scan(prefix + keys.DATA, prefix + b"\xff")
        return [key[len(prefix) :] for key, _ in rows]

    def move(self, key: bytes, lease_id: int) -> None:
        """Puts the key on that lease, or on none for 0."""
        former_id, store = self.lease_of(key), self._store
        if former_id == lease_id:
            return
        if former_id:
            store.delete(keys.LEASE_OF + key)
            store.delete(_prefix(former_id) + key)
            self._add_to_count(former_id, -1)
        if lease_id:
            self.tables.add(key[: keys.DATA_PREFIX_BYTES])
            store.insert(keys.LEASE_OF + key, keys.number(lease_id))
            store.insert(_prefix(lease_id) + key, b"\0")
            self._add_to_count(lease_id, 1)

    def _add_to_count(self, lease_id: int, change: int) -> None:
        count = self.count(lease_id) + change
        self._store.put(_prefix(lease_id), keys.number(count) if count else b"")


def _prefix(lease_id: int) -> bytes:
    return keys.ATTACHED + keys.number(lease_id)
