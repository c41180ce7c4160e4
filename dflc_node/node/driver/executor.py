"""Threads for hashing, coding and spooling, given out in the order of the trust buffers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from dflc_node.node.driver.fair_queue import Buffers

T = TypeVar("T")

THREADS = 2
TRIVIAL = 512 * 1024  # bytes, below which changing threads costs more than the work


class Workers:
    def __init__(self, ordering: str) -> None:
        self.buffers: Buffers[tuple[Callable[[], Any], asyncio.Future[Any]]] = Buffers(ordering)
        self._pool = ThreadPoolExecutor(THREADS, "dflc-work")
        self._idle = THREADS

    async def run(self, proposer: int, cost: int, work: Callable[[], T]) -> T:
        if cost <= TRIVIAL:
            return work()
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.buffers.push(proposer, proposer, cost, (work, result))
        self._dispatch()
        return await result

    def _dispatch(self) -> None:
        while self._idle and self.buffers:
            work, result = self.buffers.pop()
            if not result.cancelled():
                self._idle -= 1
                running = asyncio.get_running_loop().run_in_executor(self._pool, work)
                running.add_done_callback(partial(self._done, result))

    def _done(self, result: asyncio.Future[T], running: asyncio.Future[T]) -> None:
        self._idle += 1
        self._dispatch()
        error = running.exception()
        if result.cancelled():
            return
        if error:
            result.set_exception(error)
        else:
            result.set_result(running.result())
