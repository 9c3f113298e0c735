"""Who belongs to the cluster, and which sets of them must agree.

One change runs at a time, and takes three log entries, each of which starts a new epoch:

    learning  The newcomer copies the data and the leaver hands over its writes. Nobody new votes.
    joint     Every decision needs a majority of the old voters and a majority of the new.
    done      The new voters decide alone. The leaver's name is never used again.
"""

from collections.abc import Collection, Mapping
from typing import Annotated, Self

from msgspec import Meta, structs

from kvstore.protocol import Name, Record

MOST_VOTERS = 9
SLOTS = 16

NodeId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}\Z")]
Group = list[str]


class Addresses(Record):
    client: Name
    peer: Name


class Member(Record):
    addresses: Addresses
    slot: int
    """Below `SLOTS`, and no other present member's."""


class Change(Record):
    joining: str | None = None
    leaving: str | None = None
    dead: bool = False
    """Whether the leaver is given up on, with whatever only it holds."""
    joint: bool = False

    def describe(self) -> dict[str, str | None]:
        stage = "joint" if self.joint else "learning"
        return {"joining": self.joining, "leaving": self.leaving, "stage": stage}


class Quorum:
    """Groups of members, of each of which a decision needs a majority."""

    def __init__(self, *groups: Group) -> None:
        self.groups = groups
        self._majorities = [(frozenset(group), majority_of(group)) for group in groups]

    def __contains__(self, name: str) -> bool:
        return any(name in group for group in self.groups)

    def is_met_by(self, names: Collection[str]) -> bool:
        for group, majority in self._majorities:
            if len(group.intersection(names)) < majority:
                return False
        return True

    def agreed(self, positions: Mapping[str, int]) -> int:
        """The highest position that a quorum has reached."""
        reached = [sorted([positions.get(name, 0) for name in group]) for group in self.groups]
        return min([each[(len(each) - 1) // 2] for each in reached])


class Membership(Record):
    epoch: int = 0
    """0 until this node has heard of the cluster's first entry, which records the founders."""
    members: dict[str, Member] = {}
    """With the newcomer and the leaver."""
    change: Change | None = None
    retired: list[str] = []

    @classmethod
    def of_founders(cls, founders: Mapping[str, Addresses]) -> Self:
        ordered = enumerate(sorted(founders))
        return cls(0, {name: Member(founders[name], slot) for slot, name in ordered})

    @property
    def before(self) -> Group:
        joining = self.change and self.change.joining
        return [name for name in self.members if name != joining]

    @property
    def after(self) -> Group:
        leaving = self.change and self.change.leaving
        return [name for name in self.members if name != leaving]

    @property
    def voters(self) -> Quorum:
        joint = self.change is not None and self.change.joint
        return Quorum(self.before, self.after) if joint else Quorum(self.before)

    def is_staying(self, name: str) -> bool:
        """Whether it votes now and will after the change, whether or not that is cancelled."""
        return name in self.voters and name in self.after

    def peers_of(self, name: str) -> list[str]:
        return [member for member in self.members if member != name]

    def free_slot(self) -> int:
        return min(set(range(SLOTS)) - {member.slot for member in self.members.values()})

    def advanced(self) -> Self:
        """The next step of the change, or the founders' first epoch."""
        following, change = structs.replace(self, epoch=self.epoch + 1), self.change
        if change is not None and not change.joint:
            following.change = structs.replace(change, joint=True)
        elif change is not None:
            return following.without(change.leaving)
        return following

    def without(self, name: str | None) -> Self:
        """With the change over, and that member gone."""
        members = {each: member for each, member in self.members.items() if each != name}
        retired = self.retired if name is None else [*self.retired, name]
        return structs.replace(self, members=members, change=None, retired=retired)


def majority_of(group: Group) -> int:
    return len(group) // 2 + 1


def witnesses_of(group: Group) -> int:
    """So many of a group include one from any majority of it."""
    return len(group) - majority_of(group) + 1


def count_in(group: Group, names: Collection[str]) -> int:
    return sum([name in names for name in group])
