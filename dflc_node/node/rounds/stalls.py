"""Telling a task that hangs from one that is slow.

A call has hung once it has shown no sign of life for `FACTOR` times as long as anything that it can
be compared with: the agreed delay, and the longest such call that this task has finished. Being
told by `turn.expired()` to go on is a sign of life. So is using the CPU, while there is nothing to
compare with, as in a first round whose update can still count. Each verdict of a hang makes
the next try wait `BACKOFF` times as long, so a site that is only very slow soon gets through.

`train_limit`, if it is set, replaces this rule for all but building the task.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Literal, NamedTuple

from dflc_node.tasks.process.group import TaskLostError, Watch

FLOOR = 60.0  # seconds
FACTOR = 20
BACKOFF = 4
_SAMPLE = 2.0  # seconds between readings of the CPU time
_BUSY = 0.02  # the share of a core above which the task is at work

Call = Literal["building", "loading", "evaluating", "witnessing", "training"]


class Pace(NamedTuple):
    """How the cluster is doing, while the task works."""

    delay: float = 0.0  # seconds that a proposal is agreed to take
    overtaken: bool = False  # no round can use this call's result any more


class Stalls:
    def __init__(
        self, limit: float | None, going_at: Callable[[], float], cpu: Callable[[], float]
    ) -> None:
        self._limit = limit
        self._going_at = going_at
        self._cpu = cpu
        self._longest: dict[Call, float] = {}
        self._hangs = Counter[Call]()  # in a row
        self.pace: Callable[[], Pace] | None = None  # until rounds begin, any wait is allowed

    @contextmanager
    def watching(self, call: Call) -> Iterator[Watch]:
        started = busy_at = sampled_at = monotonic()
        used = 0.0

        def watch() -> None:
            nonlocal busy_at, sampled_at, used
            now = monotonic()
            if self._limit and call != "building":
                if now - started > self._limit:
                    raise TaskLostError(f"{call} ran past `train_limit` ({self._limit:g} s)")
            elif self.pace:
                delay, overtaken = self.pace()
                if call not in self._longest and not overtaken and now > sampled_at + _SAMPLE:
                    before, used = used, self._cpu()
                    busy_at = now if used - before > _BUSY * (now - sampled_at) else busy_at
                    sampled_at = now
                self._judge(call, now - max(busy_at, self._going_at()), delay)

        yield watch
        self._longest[call] = max(self._longest.get(call, 0), monotonic() - started)
        self._hangs[call] = 0

    def _judge(self, call: Call, silence: float, delay: float) -> None:
        usual = max(delay, self._longest.get(call, 0))
        if silence > max(FLOOR, FACTOR * usual) * BACKOFF ** self._hangs[call]:
            self._hangs[call] += 1
            hint = "; if it is only slow, set `train_limit` to the time that it may take"
            raise TaskLostError(
                f"the task hung for {silence:.0f} s while {call}, and was killed"
                + ("" if call == "building" else hint)
            )
