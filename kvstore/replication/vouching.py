"""When members, some of which may have lost data, can speak for all that was acknowledged."""

from kvstore.state.members import Group, majority_of
from kvstore.storage.segments import Health


def can_vouch(healths: list[Health], group: Group, sound_needed: int) -> bool:
    """Enough sound members can. So can all together, unless a whole majority is damaged."""
    if healths.count(Health.SOUND) >= sound_needed:
        return True
    return len(healths) == len(group) and healths.count(Health.DAMAGED) < majority_of(group)
