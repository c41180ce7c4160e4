"""Where a node's task runs, and the thread that waits for it so that the event loop need not."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from dflc_node.errors import UsageError
from dflc_node.home.home import Home
from dflc_node.home.settings import Local, task_options
from dflc_node.node.host import cores, neighbours
from dflc_node.node.rounds.remote import RemoteTask
from dflc_node.storage.blobs import BlobStore
from dflc_node.tasks import catalogue
from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.hosted import HostedTask, LocalTask
from dflc_node.tasks.process.channel import shared_memory
from dflc_node.tasks.task import Site

log = logging.getLogger(__name__)
T = TypeVar("T")


class TaskRunner:
    """Making one builds the task, and raises if that fails."""

    task: HostedTask
    update: memoryview  # which `task.train` fills
    remote: RemoteTask | None = None  # the task again, if it has a process of its own

    def __init__(self, home: Home, local: Local, blobs: BlobStore) -> None:
        genesis = home.genesis
        self.site = site = site_of(home, local)
        self.local = local
        if local.train_seed is not None:
            log.warning("train_seed is set, so whoever guesses it can remove any privacy noise")
        self.clock = TurnClock(shared_memory(TurnClock.SIZE))
        # The synthetic task has no data and no foreign code. But a limit needs something to kill.
        if local.task == "synthetic" and not local.train_limit:
            task = catalogue.build(local.task, site)
            task.join(genesis.start.structure, {})
            self.update, self.device = np.empty(genesis.layout.nbytes, np.uint8).data, task.device
            self.task = LocalTask(task, site, genesis.layout, self.update, self.clock)
        else:
            self.task = self.remote = remote = RemoteTask(home, local, site, blobs, self.clock)
            remote.start()
            self.update, self.device = remote.update, remote.device
        log.info("the task trains on %s", self.device)
        if self.task.public is not None:
            log.info("the task is private, so this node tries no guests and shows few metrics")
        threadpool_limits(site.threads)
        self._thread = ThreadPoolExecutor(1, "dflc-task")
        self.busy = False

    async def call(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._marked, work)

    def close(self) -> None:
        if self.remote:
            self.remote.close()

    def _marked(self, work: Callable[[], T]) -> T:
        self.busy = True
        try:
            return work()
        finally:
            self.busy = False


def site_of(home: Home, local: Local) -> Site:
    """The members on one machine share its cores and take its GPUs in turn."""
    if local.processes > 1 and local.task in catalogue.TASKS:
        raise UsageError(
            f"processes is {local.processes}, and the {local.task} task trains in one process; "
            "set it to 1, or run a task of your own"
        )
    agreed, me = home.genesis.settings, home.index
    here = neighbours(local, me)
    return Site(
        index=me,
        count=len(local.peers),
        device=local.device,
        seed=agreed.seed,
        options={},
        threads=local.threads or max(cores() // (len(here) * local.processes), 1),
        seat=here.index(me),
        train_seed=local.train_seed,
        processes=local.processes,
    ).given(agreed.task, task_options(local.task, "site", local.site))
