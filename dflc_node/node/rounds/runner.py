"""Building a node's task, and running its code in a thread of its own."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import threadpool_limits

from dflc_node.errors import DflcError
from dflc_node.home.export import frozen_tensors
from dflc_node.home.home import Home
from dflc_node.home.settings import Local, task_options
from dflc_node.node.host import cores, neighbours
from dflc_node.tasks import catalogue
from dflc_node.tasks.task import Site

log = logging.getLogger(__name__)
T = TypeVar("T")


class TaskRunner:
    def __init__(self, home: Home, local: Local) -> None:
        genesis, site = home.genesis, site_of(home, local)
        if local.train_seed is not None:
            log.warning("train_seed is set, so whoever guesses it can remove any privacy noise")
        self.site = site
        self.task = catalogue.build(local.task, site)
        log.info("the task trains on %s", self.task.device)
        self.task.join(genesis.start.structure, frozen_tensors(home))
        threadpool_limits(site.threads)  # of every library that is loaded by now
        self._limit = local.train_limit
        self._thread = ThreadPoolExecutor(1, "dflc-task")
        self.busy = False

    async def call(self, work: Callable[[], T]) -> T:
        running = asyncio.get_running_loop().run_in_executor(self._thread, self._marked, work)
        try:
            async with asyncio.timeout(self._limit) as timeout:
                return await running
        except TimeoutError:
            if timeout.expired():
                raise DflcError(f"it ran past `train_limit` ({self._limit:g} s)") from None
            raise

    def _marked(self, work: Callable[[], T]) -> T:
        self.busy = True
        try:
            return work()
        except (SystemExit, StopIteration) as error:  # asyncio would exit on one, hang on the other
            raise RuntimeError(repr(error)).with_traceback(error.__traceback__) from None
        finally:
            self.busy = False


def site_of(home: Home, local: Local) -> Site:
    """The members on one machine share its cores and take its GPUs in turn."""
    agreed, me = home.genesis.settings, home.index
    here = neighbours(local, me)
    return Site(
        index=me,
        count=len(local.peers),
        device=local.device,
        seed=agreed.seed,
        options=agreed.task | task_options(local.task, "site", local.site),
        threads=local.threads or max(cores() // len(here), 1),
        seat=here.index(me),
        train_seed=local.train_seed,
    )
