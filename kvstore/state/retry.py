"""The one retry schedule, for whatever is tried again: deliveries, check-backs and pushes."""

import zlib
from typing import Annotated

from msgspec import Meta

from kvstore.protocol import Record
from kvstore_client import limits

Gap = Annotated[int, Meta(ge=limits.MIN_RETRY_MS, le=limits.MAX_RETRY_MS)]
Gaps = Annotated[tuple[Gap, ...], Meta(min_length=1, max_length=limits.MAX_RETRY_GAPS)]
Attempts = Annotated[int, Meta(ge=1, le=limits.MAX_INTEGER)]


class Schedule(Record):
    gaps_ms: Gaps = (1000, 3000, 7000, 60_000, 120_000, 3_600_000, 7_200_000)
    """The last one repeats."""
    max_attempts: Attempts = 16

    def gap_ms(self, failures: int, subject: bytes) -> int:
        """Up to a tenth is added, the same on every replica, so that failures spread out."""
        gap_ms = self.gaps_ms[min(failures, len(self.gaps_ms)) - 1]
        return gap_ms + zlib.crc32(subject + failures.to_bytes(8)) % (gap_ms // 10 + 1)
