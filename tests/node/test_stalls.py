"""When a task counts as hung. Time is made up here."""

import pytest

from dflc_node.node.rounds.stalls import Pace, Stalls
from dflc_node.tasks.process.group import TaskLostError

DAY = 24 * 3600


class Watched:
    def __init__(self, limit, pace):
        self.now = self.going_at = self.cpu = 0
        self.stalls = Stalls(limit, lambda: self.going_at, lambda: self.cpu)
        self.stalls.pace = pace and (lambda: pace)

    def killed_after(self, seconds, call="training", *, busy=False, asks=False):
        """Watch a call that would take that long. None if it is left to finish."""
        started = self.now
        try:
            with self.stalls.watching(call) as watch:
                for _ in range(seconds):
                    self.now, self.cpu = self.now + 1, self.cpu + busy
                    self.going_at = self.now if asks else self.going_at
                    watch()
        except TaskLostError:
            return self.now - started
        return None


@pytest.fixture
def watched(monkeypatch):
    def make(pace, limit=None):
        made = Watched(limit, pace)
        monkeypatch.setattr("dflc_node.node.rounds.stalls.monotonic", lambda: made.now)
        return made

    return make


@pytest.mark.parametrize("call", ["building", "loading", "evaluating", "training"])
def test_any_call_can_hang_even_while_it_spins(watched, call):
    task = watched(Pace(1))
    assert task.killed_after(5, call) is None
    assert task.killed_after(DAY, call, busy=True) == 101


def test_a_site_ten_times_slower_than_the_rest_is_left_alone(watched):
    assert watched(Pace(100, overtaken=True)).killed_after(1000) is None


def test_a_site_a_thousand_times_slower_gets_through_and_is_then_known(watched):
    task = watched(Pace(0.5, overtaken=True))
    assert [task.killed_after(500, busy=True) for _ in range(5)] == [61, 241, None, None, None]


def test_a_first_round_may_take_any_time_while_it_works(watched):
    assert watched(Pace()).killed_after(DAY, busy=True) is None
    assert watched(Pace()).killed_after(DAY) == 61


def test_a_task_that_is_told_to_go_on_has_not_hung(watched):
    assert watched(Pace(1)).killed_after(DAY, asks=True) is None


def test_the_limit_replaces_the_rule_but_not_for_building(watched):
    assert watched(Pace(1), limit=1000).killed_after(DAY, asks=True) == 1001
    assert watched(Pace(1), limit=1).killed_after(DAY, "building") == 61
    assert watched(None, limit=1).killed_after(DAY, "building") is None
