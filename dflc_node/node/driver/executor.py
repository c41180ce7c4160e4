"""The one place that decides whether work runs on the event loop or in a thread."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol

from dflc_node.node.driver.fair_queue import FairQueue

TRIVIAL = 512 * 1024  # bytes, below which changing threads costs more than the work
# One thread keeps a lane's work in order. Only hashing and coding may overtake, by trust.
THREADS = {"consensus": 2, "aggregate": 1, "store": 1, "log": 1}

Action = Callable[[], object]


class Work(NamedTuple):
    """Something that may take long. It touches none of the protocol's state."""

    lane: str
    run: Callable[[], Any]
    cost: int  # the bytes that it goes through
    touches_disk: bool
    proposer: int = 0  # on whose behalf, in the lane "consensus"


class Scheduler(Protocol):
    """All that the driver needs of time and threads. The seeded schedules supply their own."""

    def now(self) -> float: ...

    def later(self, seconds: float, action: Action) -> Action:
        """With 0 seconds, once the loop has come round. Return what cancels it."""

    def submit(self, work: Work, then: Callable[[Any], object]) -> None:
        """`then` gets the result on the loop, perhaps before this returns."""

    def rank(self, trust: Sequence[float], presence: Sequence[float]) -> None: ...


class Executor:
    """Small work runs on the loop, unless it touches a disk, which may stall at any time."""

    now = staticmethod(time.monotonic)

    def __init__(self, ordering: str, *, disk_in_memory: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self._disk_in_memory = disk_in_memory
        self._pools = {lane: ThreadPoolExecutor(n, f"dflc-{lane}") for lane, n in THREADS.items()}
        self._queue: FairQueue[tuple[Work, Callable[[Any], object]]] = FairQueue(ordering)
        self._idle = THREADS["consensus"]
        self._failure: asyncio.Future[None] = self._loop.create_future()
        self.on_loop = defaultdict[str, float](float)  # CPU seconds, by lane
        self.rank = self._queue.rank

    @property
    def depth(self) -> int:
        return len(self._queue)

    def later(self, seconds: float, action: Action) -> Action:
        if seconds:
            return self._loop.call_later(seconds, self._guarded, action).cancel
        return self._loop.call_soon(self._guarded, action).cancel

    def submit(self, work: Work, then: Callable[[Any], object]) -> None:
        if self._is_quick(work):
            then(self._run_here(work))
        elif work.lane == "consensus":
            self._queue.push(work.proposer, work.proposer, work.cost, (work, then))
            self._dispatch()
        else:
            self._start(work, then)

    async def result(self, work: Work) -> Any:
        """`submit`, for a coroutine. If the work raises, that ends the node."""
        if self._is_quick(work):
            return self._run_here(work)
        done = self._loop.create_future()
        self.submit(work, lambda result: None if done.cancelled() else done.set_result(result))
        return await done

    async def run(self) -> None:
        """Raise the first error of any work or action. None runs after that."""
        await self._failure

    def close(self) -> None:
        """Let what has begun finish, such as a commit."""
        self._failure.cancel()
        for pool in self._pools.values():
            pool.shutdown()

    def _is_quick(self, work: Work) -> bool:
        return work.cost <= TRIVIAL and (self._disk_in_memory or not work.touches_disk)

    def _run_here(self, work: Work) -> Any:
        if work.lane == "consensus":  # as is all else on the loop
            return work.run()
        started = time.thread_time()
        result = work.run()
        self.on_loop[work.lane] += time.thread_time() - started
        return result

    def _dispatch(self) -> None:
        while self._idle and self._queue:
            self._idle -= 1
            self._start(*self._queue.pop())

    def _start(self, work: Work, then: Callable[[Any], object]) -> None:
        if not self._failure.done():
            self._pools[work.lane].submit(self._in_thread, work, then)

    def _in_thread(self, work: Work, then: Callable[[Any], object]) -> None:
        try:
            finish: Action = partial(self._finish, work, then, work.run())
        except BaseException as error:
            finish = partial(self._failure.set_exception, error)
        self._loop.call_soon_threadsafe(self._guarded, finish)

    def _finish(self, work: Work, then: Callable[[Any], object], result: Any) -> None:
        if work.lane == "consensus":
            self._idle += 1
            self._dispatch()
        then(result)

    def _guarded(self, action: Action) -> None:
        try:
            if not self._failure.done():
                action()
        except Exception as error:
            self._failure.set_exception(error)
