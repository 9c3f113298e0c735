"""Which node to talk to.

Leaderless tables stay on one home node, at first the URL's first. Everything else follows the
leader. Any node forwards to the leader, so a wrong guess costs a hop and never a failure.
"""

from kvstore_client.url import Endpoint

_AVOID_SECONDS = 5.0


class Directory:
    def __init__(self, endpoint: Endpoint) -> None:
        self.addresses = list(dict.fromkeys(endpoint.addresses))
        self._discover = endpoint.discover
        self.home = self.leader = self.addresses[0]
        self._avoid_until: dict[str, float] = {}

    def learn(self, leader: str | None, members: list[str], now: float) -> None:
        if self._discover:
            self.addresses += [member for member in members if member not in self.addresses]
        if leader in self.addresses and self._avoid_until.get(leader, now) <= now:
            self.leader = leader

    def unreachable(self, address: str, now: float) -> None:
        self._avoid_until[address] = now + _AVOID_SECONDS
        self.refused(address, needs_leader=True)
        self.refused(address, needs_leader=False)

    def refused(self, address: str, needs_leader: bool) -> None:
        following = self.addresses[(self.addresses.index(address) + 1) % len(self.addresses)]
        if needs_leader and self.leader == address:
            self.leader = following
        elif not needs_leader and self.home == address:
            self.home = following
