"""Building a node's task, and running its code in a thread of its own."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from itertools import zip_longest
from typing import TypeVar

from dflc_node.aggregation.layout import Layout
from dflc_node.errors import DflcError
from dflc_node.network.addresses import Address
from dflc_node.node.home import Home
from dflc_node.node.settings import Local, task_options
from dflc_node.tasks import catalogue
from dflc_node.tasks.task import Site

T = TypeVar("T")


class TaskRunner:
    def __init__(self, home: Home, local: Local) -> None:
        genesis = home.genesis
        options = genesis.settings.task | task_options(local.task, "site", local.site)
        threads = local.threads or fair_threads(local.peers, home.index)
        nodes, seed = genesis.quorums.nodes, genesis.settings.seed
        self.task = catalogue.build(
            local.task, Site(home.index, nodes, local.device, seed, options, threads)
        )
        _check_layout(Layout.of(self.task.initial()), genesis.layout)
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
        finally:
            self.busy = False


def fair_threads(peers: list[str], me: int) -> int:
    """This node's share of the cores, among the members on its host."""
    hosts = [_machine(Address.parse(peer).host) for peer in peers]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // hosts.count(hosts[me]), 1)


def _machine(host: str) -> str:
    try:
        return "localhost" if ip_address(host).is_loopback else host
    except ValueError:
        return host


def _check_layout(built: Layout, agreed: Layout) -> None:
    mine, theirs = (sorted((*it.parameters, *it.buffers)) for it in (built, agreed))
    for own, expected in zip_longest(mine, theirs):
        if own != expected:
            raise DflcError(
                f"this node's task builds another model than the cluster's: it has {own} where "
                f"the genesis has {expected}; run the same task code and version as the others"
            )
