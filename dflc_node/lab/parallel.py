"""Work on all cores, or on any executor, in processes that do not outlive their caller.

Threads of one process share torch's generator and the user's modules. So whatever thread an
executor runs a job on, the job hands its work to a worker process that it has to itself.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Lock, Timer
from typing import NamedTuple, TypeVar
from uuid import uuid4

from threadpoolctl import threadpool_limits

from dflc_node.cluster.worker import Surroundings, Worker, WorkerDiedError
from dflc_node.errors import DflcError
from dflc_node.node.host import cores

T = TypeVar("T")
R = TypeVar("R")

IDLE_SECONDS = 5  # that a worker waits for another job. Nothing tells a remote one of the end


class _Pool:
    """The workers that this process has started, by batch."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._busy: dict[Worker, str] = {}
        self._idle: defaultdict[str, dict[Worker, Timer]] = defaultdict(dict)
        self._ended: set[str] = set()

    def take(self, batch: "Batch") -> Worker:
        with self._lock:
            if batch.id in self._ended:
                raise DflcError("the work was stopped")
            if self._idle[batch.id]:
                worker, timer = self._idle[batch.id].popitem()
                timer.cancel()
            else:
                worker = Worker(batch.surroundings)
            self._busy[worker] = batch.id
            return worker

    def give_back(self, worker: Worker, *, reusable: bool) -> None:
        with self._lock:
            if (id := self._busy.pop(worker)) in self._ended or not reusable:
                worker.close()
                return
            timer = self._idle[id][worker] = Timer(IDLE_SECONDS, self._retire, (id, worker))
            timer.daemon = True
            timer.start()

    def _retire(self, id: str, worker: Worker) -> None:
        with self._lock:
            if self._idle[id].pop(worker, None):
                worker.close()

    def end(self, id: str) -> None:
        with self._lock:
            self._ended.add(id)
            for worker, timer in self._idle.pop(id, {}).items():
                timer.cancel()
                worker.close()
            for worker in (worker for worker, batch in self._busy.items() if batch == id):
                worker.kill()


_pool = _Pool()


class Batch(NamedTuple):
    """Jobs that may reuse each other's workers. It travels with each of them."""

    id: str  # new each time, which also keeps Dask from answering out of its cache
    surroundings: Surroundings

    def call(self, work: Callable[[T], R], item: T) -> R:
        """Do the work in a worker process."""
        worker, reusable = _pool.take(self), False
        try:
            result = worker.call(partial(_on_one_core, work, item))
            reusable = True
        except WorkerDiedError as error:
            raise DflcError(f"{error}; try fewer --jobs") from None
        finally:
            _pool.give_back(worker, reusable=reusable)
        return result


def _on_one_core(work: Callable[[T], R], item: T) -> R:
    with threadpool_limits(1):
        return work(item)


def in_parallel(work: Callable[[T], R], items: Sequence[T], jobs: int = 0) -> Iterator[R]:
    """The results, in order. Without `jobs`, there is one process for each core.

    A single job runs in this process, so this is for commands, which have no caller to disturb.
    """
    if min(jobs or cores(), len(items)) <= 1:
        return map(partial(_on_one_core, work), items)
    return in_workers(lambda batch, item: batch.call(work, item), items, jobs)


def in_workers(
    job: Callable[[Batch, T], R],
    items: Sequence[T],
    jobs: int = 0,
    executor: Executor | None = None,
) -> Generator[R, None, None]:
    """The results of `job(batch, item)`, in order. An executor that is given is left running."""
    batch, futures = Batch(uuid4().hex, Surroundings.here()), list[Future[R]]()
    with ExitStack() as stack:
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(jobs or cores(), "dflc-job"))
        try:
            for item in items:
                futures.append(executor.submit(job, batch, item))
            for future in futures:
                yield future.result()
        finally:
            for future in reversed(futures):
                future.cancel()
            _pool.end(batch.id)
