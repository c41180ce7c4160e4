"""Waiting for several fsyncs at once, so that they cost the time of one."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait


class Syncer:
    def __init__(self, *, in_memory: bool = False) -> None:
        """`in_memory` says that the files are on tmpfs, where a sync takes no time."""
        self.in_memory = in_memory
        self._pool = ThreadPoolExecutor(16, "dflc-disk")

    def together(self, writes: Sequence[Callable[[], object]]) -> None:
        apart = () if self.in_memory else writes[1:]
        running = [self._pool.submit(write) for write in apart]
        try:
            for write in writes[: len(writes) - len(apart)]:
                write()
        finally:
            if running:
                wait(running)
        for done in running:
            done.result()
