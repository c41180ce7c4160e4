"""The way out: persist, then send. Nothing that the replica says leaves a node by another path."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Protocol

from dflc_node.consensus.step import Durable, Retire, Step
from dflc_node.node.driver.batching import GroupCommit
from dflc_node.node.driver.executor import Action, Scheduler, Work
from dflc_node.wire.messages import Certificate, Message

Send = Callable[[Collection[int], Message], None]


class Storage(Protocol):
    """`storage.disk.Disk`, or the disk of a seeded schedule, which can lose power."""

    @property
    def size(self) -> int: ...
    def cost(self, items: Sequence[Durable]) -> int: ...
    def commit(self, items: Sequence[Durable]) -> None: ...
    def prune(self) -> None: ...


class Outbox:
    """One commit is under way at a time, and all that gathers meanwhile goes into the next."""

    def __init__(
        self,
        disk: Storage,
        send: Send,
        scheduler: Scheduler,
        batching: GroupCommit,
        seal: Callable[[Step], None],
        stored: Callable[[list[Durable], float], None],
    ) -> None:
        """`seal` sees each batch before its commit, and `stored` after, with its seconds."""
        self._disk = disk
        self._send = send
        self._scheduler = scheduler
        self._batching = batching
        self._seal = seal
        self._stored = stored
        self._waiting = Step()
        self._due = False  # what is waiting should not wait for more
        self._cancel_timer: Action | None = None
        self._pruning = False
        self.committing: Step | None = None

    @property
    def idle(self) -> bool:
        return self.committing is None and not self._waiting.persist

    def put(self, step: Step) -> None:
        self._waiting.persist += step.persist
        self._waiting.send += step.send
        self._due |= self._batching.should_flush(step.persist)

    def flush(self) -> None:
        """Send what follows from nothing that is unsynced, or else commit, now or shortly."""
        if self.committing is not None:
            return
        if not self._waiting.persist:
            self._release(self._waiting.take())
        elif self._due and not self._pruning:
            self._commit()
        elif not (self._cancel_timer or self._pruning):
            self._cancel_timer = self._scheduler.later(self._batching.patience, self._commit)

    def _commit(self) -> None:
        if self._cancel_timer:
            self._cancel_timer()
        batch = self.committing = self._waiting.take()
        self._due, self._cancel_timer = False, None
        self._seal(batch)
        cost, started = self._disk.cost(batch.persist), self._scheduler.now()
        work = Work("store", partial(self._disk.commit, batch.persist), cost, touches_disk=True)
        self._scheduler.submit(work, lambda _: self._committed(batch, started))

    def _committed(self, batch: Step, started: float) -> None:
        self.committing = None
        self._batching.committed(seconds := self._scheduler.now() - started)
        self._release(batch)
        self._stored(batch.persist, seconds)
        if any(type(item) in (Retire, Certificate) for item in batch.persist):
            self._pruning = True  # freeing a byte costs far less than writing one
            work = Work("store", self._disk.prune, self._disk.size // 32, touches_disk=True)
            self._scheduler.submit(work, self._pruned)
        self.flush()

    def _pruned(self, _: None) -> None:
        self._pruning = False
        self.flush()

    def _release(self, step: Step) -> None:
        for peers, message in step.send:
            self._send(peers, message)
