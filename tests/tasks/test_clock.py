"""`turn.expired()`, for one process and for several ranks."""

import math

import pytest

from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.process.channel import shared_memory


@pytest.fixture
def clock():
    made = TurnClock(shared_memory(TurnClock.SIZE))
    made.set_deadline(math.inf)
    made.reset()
    return made


def test_a_rank_that_asks_after_the_deadline_gets_the_answer_of_one_that_asked_before(clock):
    early, late = (TurnClock(clock.file).start_turn() for _ in range(2))
    assert [early(), early()] == [False, False]
    clock.set_deadline(-math.inf)
    assert [late(), late(), late()] == [False, False, True]
    clock.set_deadline(math.inf)
    assert [early(), early(), late(), clock.cut] == [True] * 4
    clock.reset()
    assert not clock.start_turn()()


def test_a_turn_expires_when_another_step_would_end_too_late(clock, monkeypatch):
    monkeypatch.setattr("dflc_node.tasks.clock.monotonic", iter([0, 4, 8]).__next__)
    clock.set_deadline(10)
    expired = clock.start_turn()
    assert [expired(), expired()] == [False, True]
    assert (clock.step, clock.going_at) == (4, 4)
