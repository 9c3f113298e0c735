"""Running a coroutine a step at a time in a lane, which otherwise takes only plain jobs."""

import asyncio
import types
from collections.abc import Coroutine, Generator
from functools import partial
from typing import Any, TypeVar, cast

from kvstore.turns import Lane

T = TypeVar("T")


@types.coroutine
def in_turns(lane: Lane, work: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
    now = lane.now
    awaited: Any = lane  # nothing yet
    while True:
        thrown = None
        try:
            if awaited is not lane:
                yield awaited
            waits = not lane.ready
            while waits:
                turn = asyncio.get_running_loop().create_future()
                lane.wake_later(partial(wake, turn))
                yield from turn
                waits = lane.over
        except BaseException as error:  # a cancellation, or the failure of what it awaited
            thrown = error
        began = now()
        try:
            awaited = work.send(None) if thrown is None else work.throw(thrown)
        except StopIteration as done:
            return cast(T, done.value)
        finally:
            thrown = None  # its traceback holds this frame
            lane.charge(now() - began)


def wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
