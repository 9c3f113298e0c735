"""Bounds on how much stored data a write may make every replica read.

A few bytes can put a condition on a megabyte, and an entry is applied in one piece. The counts
are of rows that every replica reads alike, whatever it has cached, so all stop at the same place.
"""

from typing import TYPE_CHECKING

from kvstore_client import limits
from kvstore_client.errors import TooLarge

if TYPE_CHECKING:
    from kvstore.state.core import State

SHARE_BYTES = 32 * limits.MIB
"""For one namespace in one entry. Past it a batch is cut short, and the rest is sent again."""
LEASED_KEY_BYTES = 8 * limits.KIB
"""What each key of a lease that ends counts for. None is read, but all must be deleted at once."""


class Examination:
    """One operation's reading, which cannot be cut short. It comes before any change."""

    def __init__(self, state: "State") -> None:
        self._state = state
        self._size_bytes = 0

    def count(self, row: bytes | None) -> None:
        if row is None:
            return
        self._state.examined_bytes += len(row)
        self._size_bytes += len(row)
        if self._size_bytes > limits.MAX_EXAMINED_BYTES:
            limit = limits.size_text(limits.MAX_EXAMINED_BYTES)
            raise TooLarge(f"one write can check or change {limit} of stored values; name fewer")
