import pytest

from kvstore.settings import TICK_SECONDS
from kvstore.turns import LONGEST_WAIT_SECONDS, TURN_SECONDS, Lane, Turns


class Loop:
    """A clock that moves only as jobs work."""

    def __init__(self):
        self.now, self.soon, self.done = 0.0, [], []
        self.call_soon = self.soon.append
        self.turns = Turns(self)

    def call_later(self, seconds, callback):
        self.now += seconds
        self.soon.append(callback)

    def monotonic(self):
        return self.now

    def job(self, name, turns):
        def work():
            self.now += turns * TURN_SECONDS
            self.done.append(name)

        return work

    def turn(self):
        """The names of the jobs that ran."""
        callbacks, before = self.soon[:], len(self.done)
        self.soon.clear()
        for callback in callbacks:
            callback()
        return self.done[before:]


@pytest.fixture
def loop():
    return Loop()


def test_jobs_run_at_once_until_the_turn_is_spent_and_then_a_turn_at_a_time(loop):
    lane = Lane(loop.turns)
    for number in range(7):
        lane.run(loop.job(number, 0.4))
    assert loop.done == [0, 1, 2]
    assert [loop.turn() for _ in range(3)] == [[3, 4, 5], [6], []]


def test_a_very_long_job_is_followed_by_time_for_another_tick(loop):
    lane = Lane(loop.turns)
    for number in range(2):
        lane.run(loop.job(number, 50))
    ended = loop.now
    assert loop.turn() == [] and loop.now - ended > TICK_SECONDS
    assert loop.turn() == [1]


def test_light_turns_never_add_up_to_a_wait(loop):
    lane = Lane(loop.turns)
    for number in range(50):
        lane.run(loop.job(number, 0.3))
        assert loop.done[-1] == number
        loop.turn()


def test_a_light_client_goes_before_a_hundred_heavy_ones(loop):
    light = Lane(loop.turns)
    light.run(loop.job("light", 0.001))
    for lane in [Lane(loop.turns) for _ in range(100)]:
        for _ in range(3):
            lane.run(loop.job("heavy", 2))
    for _ in range(150):
        loop.turn()
        light.run(loop.job("light", 0.001))
        assert loop.turn()[0] == "light"


def test_busy_lanes_get_equal_time_whatever_their_jobs_cost(loop):
    for name, cost in (("dear", 1.0), ("cheap", 0.1)):
        lane = Lane(loop.turns)
        for _ in range(500):
            lane.run_later(loop.job(name, cost))
    for _ in range(40):
        loop.turn()
    assert loop.done.count("cheap") / loop.done.count("dear") == pytest.approx(10, rel=0.1)


def test_a_held_lane_waits_and_its_jobs_are_told_if_nobody_does(loop):
    lane, told = Lane(loop.turns), []
    lane.hold(True)
    lane.run(lambda: told.append(lane.expired))
    loop.now += LONGEST_WAIT_SECONDS + 1
    lane.run(lambda: told.append(lane.expired))
    loop.turn()
    assert told == []
    lane.hold(False)
    loop.turn()
    lane.hold(True)
    lane.run(lambda: told.append(lane.expired))
    lane.close()
    loop.turn()
    assert told == [True, False, True]


def test_time_set_aside_is_not_lost_to_a_long_job_later_in_the_turn(loop):
    heavy, light, found_over = Lane(loop.turns), Lane(loop.turns), []
    for number in range(3):
        heavy.run(loop.job(number, 5))
    light.wake_later(lambda: loop.call_soon(lambda: found_over.append(light.over)))
    assert loop.turn() == [1]
    loop.turn()
    assert found_over == [False]
