"""Things that are started, used, and stopped."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, Self


class Scope(ABC):
    """`async with thing:` starts and stops it. `await thing` only starts it."""

    @abstractmethod
    async def _start(self) -> None:
        """Does nothing the second time."""

    @abstractmethod
    async def _stop(self, failed: bool) -> None: ...

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._stop(failed=kind is not None)
