"""Asks every node for its own view, all at once, so that a silent one delays nobody."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kvstore_client import Client, Unavailable

Status = dict[str, Any]

ANSWER_SECONDS = 1.0


def single_node_url(token: str, address: str) -> str:
    return f"kvstore://{token}@{address}?discover=false"


def survey(
    token: str, addresses: Iterable[str], timeout: float = ANSWER_SECONDS
) -> dict[str, Status]:
    """The status at each address that answered in time."""

    def ask(address: str) -> tuple[str, Status | None]:
        with Client(single_node_url(token, address), timeout=timeout) as client:
            try:
                return address, client.status()
            except Unavailable:
                return address, None

    with ThreadPoolExecutor(max_workers=16) as pool:
        return {address: status for address, status in pool.map(ask, addresses) if status}


def leader_among(statuses: Mapping[str, Status]) -> str | None:
    """A deposed leader may not know it yet, so the latest term decides."""
    claims = [(each["term"], each["id"]) for each in statuses.values() if each["role"] == "leader"]
    return max(claims)[1] if claims else None
