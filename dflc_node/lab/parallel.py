"""Work on all cores, in processes that do not outlive the command."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from threading import Thread
from typing import TypeVar

from threadpoolctl import threadpool_limits

from dflc_node.errors import DflcError
from dflc_node.node.host import cores

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Sequence[T], jobs: int = 0) -> Iterator[R]:
    """The results, in order. Without `jobs`, there is one process for each core."""
    if (jobs := min(jobs or cores(), len(items))) <= 1:
        with threadpool_limits(1):
            yield from map(work, items)
        return
    others = set(multiprocessing.active_children())
    # Spawned, since a fork of a process that has used torch's threads or a GPU hangs.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker) as pool:
        try:
            # Not `pool.map`: before Python 3.12, a pool that breaks trips over cancelled work.
            for future in [pool.submit(work, item) for item in items]:
                yield future.result()
        except BrokenProcessPool:
            raise DflcError("a worker was killed, perhaps for memory; try fewer --jobs") from None
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
