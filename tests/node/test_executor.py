"""What runs on the event loop, and what never does."""

import asyncio
import threading
from pathlib import Path

import pytest

from dflc_node.node.driver.executor import THREADS, TRIVIAL, Executor, Work
from dflc_node.storage.files import is_in_memory


@pytest.mark.parametrize("lane", THREADS)
@pytest.mark.parametrize(
    ("cost", "touches_disk", "in_memory", "on_loop"),
    [
        (TRIVIAL, False, False, True),
        (TRIVIAL, True, True, True),
        (0, True, False, False),
        (TRIVIAL + 1, False, True, False),
    ],
)
def test_only_small_work_that_cannot_wait_for_a_disk_runs_on_the_loop(
    lane, cost, touches_disk, in_memory, on_loop
):
    async def main():
        executor = Executor("trust", disk_in_memory=in_memory)
        return await executor.result(Work(lane, threading.current_thread, cost, touches_disk))

    assert (asyncio.run(main()) is threading.current_thread()) == on_loop


def test_a_disk_that_stalls_after_being_quick_leaves_the_loop_running():
    async def main():
        executor, mended = Executor("trust", disk_in_memory=False), threading.Event()
        for _ in range(20):
            await executor.result(Work("store", bool, 0, True))
        executor.later(0, mended.set)
        return await executor.result(Work("store", lambda: mended.wait(60), 0, True))

    assert asyncio.run(main())


@pytest.mark.parametrize("cost", [0, TRIVIAL + 1])
def test_an_error_in_any_work_ends_the_node_and_nothing_follows_from_it(cost):
    followed = []

    async def main():
        executor = Executor("trust", disk_in_memory=True)
        work = Work("store", lambda: 1 // 0, cost, True)
        executor.later(0, lambda: executor.submit(work, followed.append))
        await executor.run()

    with pytest.raises(ZeroDivisionError):
        asyncio.run(main())
    assert not followed


def test_tmpfs_is_told_from_other_file_systems():
    assert [is_in_memory(Path(folder)) for folder in ("/dev/shm", "/proc")] == [True, False]
