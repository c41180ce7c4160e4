"""What `turn.expired()` reads: a few numbers in memory that the node and its ranks share."""

import fcntl
import math
import mmap
from collections.abc import Callable
from time import monotonic

_DEADLINE, _STEP, _GOING_AT, _CALLS, _CUT_AT = range(5)


class TurnClock:
    """The node sets the deadline, and the task leaves its timings. Nobody waits for a message."""

    SIZE = 5 * 8

    def __init__(self, file: int) -> None:
        self.file = file
        self._numbers = memoryview(mmap.mmap(file, self.SIZE)).cast("d")

    def set_deadline(self, deadline: float) -> None:
        """The task is told to stop once another step would end after this."""
        self._numbers[_DEADLINE] = deadline

    def reset(self) -> None:
        """Before each training."""
        self._numbers[_CALLS], self._numbers[_CUT_AT] = 0, math.inf

    @property
    def cut(self) -> bool:
        """Whether the task has been told to stop."""
        return self._numbers[_CUT_AT] < math.inf

    @property
    def step(self) -> float:
        """The seconds between the last two calls of `expired`."""
        return self._numbers[_STEP]

    @property
    def going_at(self) -> float:
        """When the task last asked, and was told to go on."""
        return self._numbers[_GOING_AT]

    def start_turn(self) -> Callable[[], bool]:
        """Return `expired` for one rank's training.

        Ranks that stopped after different steps would deadlock in their next collective. So the
        first rank to make its nth call decides the answer, and the others get the same.
        """
        numbers, calls, asked_at = self._numbers, 0, monotonic()

        def expired() -> bool:
            nonlocal calls, asked_at
            now, calls = monotonic(), calls + 1
            step, asked_at = now - asked_at, now
            fcntl.lockf(self.file, fcntl.LOCK_EX)
            try:
                if calls > numbers[_CALLS]:
                    numbers[_CALLS], numbers[_STEP] = calls, step
                    if not self.cut and now + step < numbers[_DEADLINE]:
                        numbers[_GOING_AT] = now
                    else:
                        numbers[_CUT_AT] = min(numbers[_CUT_AT], calls)
                return calls >= numbers[_CUT_AT]
            finally:
                fcntl.lockf(self.file, fcntl.LOCK_UN)

        return expired
