"""Pacing for optimistic retries that share one deadline."""

from kvstore_client.drivers import Driver

_FIRST_SECONDS = 0.001
_LONGEST_SECONDS = 0.2
_LEAST_ATTEMPT_SECONDS = 0.05


class Backoff:
    def __init__(self, driver: Driver, timeout: float) -> None:
        self._driver = driver
        self._deadline = driver.now() + timeout
        self._ceiling = _FIRST_SECONDS

    def remaining(self) -> float:
        """The next call's timeout. A write given only an instant would just end in doubt."""
        return max(self._deadline - self._driver.now(), _LEAST_ATTEMPT_SECONDS)

    async def wait(self) -> bool:
        """Sleeps for a random, growing time. False when another attempt would not fit."""
        delay = self._ceiling * self._driver.random()
        self._ceiling = min(self._ceiling * 2, _LONGEST_SECONDS)
        if self._driver.now() + delay + _LEAST_ATTEMPT_SECONDS > self._deadline:
            return False
        await self._driver.sleep(delay)
        return True
