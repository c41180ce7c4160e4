"""Waiting for several fsyncs at once, so that they cost the time of one."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic

QUICK = 0.0003  # seconds, which is about what it takes to hand work to a thread


class Syncer:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(16, "dflc-disk")
        self._recent = deque([2 * QUICK], 8)

    @property
    def seconds(self) -> float:
        """What a small durable write has lately taken, when nothing else got in its way."""
        return min(tuple(self._recent))

    @property
    def quick(self) -> bool:
        """Whether such a write takes less time than handing it to a thread would."""
        return self.seconds <= QUICK

    def timed(self, write: Callable[[], object]) -> None:
        started = monotonic()
        write()
        self._recent.append(monotonic() - started)

    def together(self, writes: Sequence[Callable[[], object]]) -> None:
        apart = () if self.quick else writes[1:]
        running = [self._pool.submit(write) for write in apart]
        try:
            for write in writes[: len(writes) - len(apart)]:
                write()
        finally:
            if running:
                wait(running)
        for done in running:
            done.result()
