"""How the messaging verbs are sent."""

from collections.abc import Awaitable, Iterable
from typing import Any, TypedDict, Unpack

from kvstore_client import limits
from kvstore_client.arguments import choose_timeout
from kvstore_client.dispatch.batch import Route
from kvstore_client.drivers import Driver
from kvstore_client.errors import Invalid


class GroupSettings(TypedDict, total=False):
    """One that is left out stays as it is, or takes its default in a new group."""

    visibility: float | None
    """Seconds that a consumer has to settle a message."""
    retry: Iterable[float] | None
    """Seconds between attempts. The last repeats."""
    max_attempts: int | None


class Calls:
    def __init__(self, driver: Driver, timeout: float) -> None:
        self.driver, self.timeout = driver, timeout
        self._joined: dict[str, Route] = {}

    def within(self, timeout: float | None) -> "Calls":
        return (
            self if timeout is None else Calls(self.driver, choose_timeout(timeout, self.timeout))
        )

    def read(self, verb: str, *arguments: Any, wait: float = 0) -> Awaitable[Any]:
        return self.driver.submit(Route(verb, None, self.timeout + wait), arguments, 0)

    def write(self, verb: str, *arguments: Any) -> Awaitable[Any]:
        return self.driver.submit(Route(verb, None, self.timeout, writes=True), arguments, 0)

    def join(self, verb: str, operation: Any, size_bytes: int = 0) -> Awaitable[Any]:
        """A write that shares its batch with others of its kind."""
        route = self._joined.get(verb)
        if route is None:
            route = self._joined[verb] = Route(verb, None, self.timeout, writes=True, joins=True)
        return self.driver.submit(route, operation, size_bytes)


def encode_settings(**settings: Unpack[GroupSettings]) -> tuple[Any, ...]:
    if unknown := settings.keys() - GroupSettings.__annotations__.keys():
        raise Invalid(f"a group has no setting {min(unknown)!r}")
    retry, gaps_ms = settings.get("retry"), None
    if retry is not None:
        gaps_ms = [encode_gap(gap) for gap in retry] if isinstance(retry, Iterable) else []
        if not 0 < len(gaps_ms) <= limits.MAX_RETRY_GAPS:
            raise Invalid(f"retry must be a list of 1 to {limits.MAX_RETRY_GAPS} gaps in seconds")
    attempts = optional_count(settings.get("max_attempts"), "max_attempts")
    return encode_visibility(settings.get("visibility")), gaps_ms, attempts


def encode_gap(seconds: float) -> int:
    gap_ms = limits.milliseconds(seconds, "a retry's gap", limits.MAX_RETRY_MS / 1000)
    if gap_ms < limits.MIN_RETRY_MS:
        raise Invalid(f"a retry's gap must be at least {limits.MIN_RETRY_MS / 1000} seconds")
    return gap_ms


def encode_visibility(seconds: float | None) -> int | None:
    if seconds is None:
        return None
    return limits.milliseconds(seconds, "visibility", limits.MAX_VISIBILITY_SECONDS)


def optional_count(number: int | None, what: str) -> int | None:
    return None if number is None else limits.check_integer(number, what, 1)
