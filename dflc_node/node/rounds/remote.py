"""A node's task in processes of its own, which are started again whenever they are lost."""

import mmap
import socket
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from threading import Condition
from typing import Any

import msgspec

from dflc_node.errors import UsageError
from dflc_node.home.home import BASE, KEPT, Home
from dflc_node.home.settings import Local
from dflc_node.node.rounds.stalls import Call, Stalls
from dflc_node.node.telemetry.logs import start_logging
from dflc_node.storage.blobs import BlobStore
from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.own import TaskError, failures_caught
from dflc_node.tasks.process import messages
from dflc_node.tasks.process.channel import file_of, shared_memory
from dflc_node.tasks.process.group import ProcessGroup, TaskLostError, Usage, hear, tell
from dflc_node.tasks.task import Site, Taint
from dflc_node.wire.blobs import Blob

_RETURN = 60.0  # seconds for which a request to decide waits for the task to be back


class RemoteTask:
    """A `HostedTask`, for one thread. `decide` has another, and any may call `usage` or `close`."""

    def __init__(
        self, home: Home, local: Local, site: Site, blobs: BlobStore, clock: TurnClock
    ) -> None:
        self._home = home
        self._site = site
        self._blobs = blobs
        self._clock = clock
        logging = partial(start_logging, local, home.index)
        self._build = messages.Build(local.task, site, "make", sys.path, logging)
        self._update_file = shared_memory(home.genesis.layout.nbytes)
        self.update = memoryview(mmap.mmap(self._update_file, 0))
        self.stalls = Stalls(local.train_limit, lambda: clock.going_at, lambda: self.usage().cpu)
        self.device, self.decides = "", False  # known once it has started
        self.public: tuple[str, ...] | None = None
        self._model: Blob | None = None
        self._changed = Condition()  # guards the three below
        self._group: ProcessGroup | None = None
        self._serving: socket.socket | None = None
        self._closed = False

    @property
    def is_down(self) -> bool:
        return not (group := self._group) or group.has_ended

    @failures_caught()  # the machine may be out of memory or descriptors
    def start(self) -> None:
        """Build the task, unless it runs. If it has died unnoticed, raise that instead."""
        if self._group:
            if self._group.has_ended:
                loss = self._group.loss()
                self._stop()
                raise loss
            return
        self._home.base()  # which checks the file that the task is about to map
        with self._changed:
            if self._closed:
                raise TaskLostError("the node is stopping")
            self._group = group = ProcessGroup(self._site)
        try:
            self._build_and_join(group)
        except BaseException:
            self._stop()
            raise

    @failures_caught()
    def load(self, model: Blob) -> None:
        self._model = model
        self.start()
        with self._file_of(model) as file:
            self._ask("loading", messages.Load(model.digest), [file])

    def evaluate(self, round: int) -> dict[str, float]:
        return msgspec.convert(self._ask("evaluating", messages.Evaluate(round)), dict[str, float])

    def load_draft(self) -> None:
        self._ask("loading", messages.LoadDraft())

    def loss(self, round: int) -> float | None:
        found = self._ask("witnessing", messages.Loss(round))
        return None if found is None else msgspec.convert(found, float)

    def train(
        self, round: int, taints: Sequence[Taint], *, brief: bool = False
    ) -> dict[str, float]:
        measured = self._ask("training", messages.Train(round, taints, brief))
        return msgspec.convert(measured, dict[str, float])

    def decide(self, body: bytes, model: Blob) -> dict[str, Any]:
        """A request that meets a restart is put again to the new process."""
        channel = None
        for _ in range(2):
            channel = self._serving_other_than(channel)
            try:
                with suppress(OSError), self._file_of(model) as file:
                    tell(channel, messages.Decide(body, model.digest), [file])
                    return msgspec.convert(hear(channel).value, dict[str, Any])
            except TaskError as error:
                raise UsageError(str(error)) from None
        raise UsageError("the task's process ended twice over this request; see the node's log")

    def usage(self) -> Usage:
        return group.usage() if (group := self._group) else Usage()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if group := self._group:
            group.close()

    def _build_and_join(self, group: ProcessGroup) -> None:
        genesis = self._home.genesis
        with self.stalls.watching("building") as watch:
            answers = group.ask(self._build, (), watch)
            ranks = [msgspec.convert(answer.value, messages.Built) for answer in answers]
            self.device = ",".join(dict.fromkeys(built.device for built in ranks))
            with file_of(b"", self._home.path / BASE if genesis.start.base else None) as frozen:
                files = [frozen, self._update_file, self._clock.file]
                kept = self._home.path.absolute() / KEPT
                group.ask(
                    messages.Join(genesis.start.structure, genesis.layout, kept), files, watch
                )
            self.decides, self.public = ranks[0].decides, ranks[0].public
            if self.decides:
                ours, theirs = socket.socketpair()
                with theirs:
                    group.ask(messages.Serve(), [theirs.fileno()], watch)
                with self._changed:
                    self._serving = ours
                    self._changed.notify_all()

    def _ask(self, call: Call, request: messages.Request, files: Sequence[int] = ()) -> object:
        """Rank 0's answer."""
        if not self._group and self._model:  # a rank raised in the last call, which ended them all
            self.load(self._model)
        assert self._group is not None
        try:
            with self.stalls.watching(call) as watch:
                return self._group.ask(request, files, watch)[0].value
        except TaskError as error:
            # After one rank has raised, the others may wait for it in a collective for ever.
            if isinstance(error, TaskLostError) or self._site.processes > 1:
                self._stop()
            raise

    def _stop(self) -> None:
        if self._group:
            self._group.close()
        with self._changed:
            self._group = self._serving = None

    def _serving_other_than(self, broken: socket.socket | None) -> socket.socket:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or self._serving not in (None, broken), _RETURN
            )
            if self._closed or self._serving is None or self._serving is broken:
                raise UsageError("the task is being started again; try again later")
            return self._serving

    def _file_of(self, model: Blob) -> AbstractContextManager[int]:
        """A large model is mapped from the blob store, so both processes read the same pages."""
        stored = isinstance(model.data.obj, mmap.mmap) and self._blobs.holds([model.digest])
        return file_of(model.data, Path(self._blobs.path(model.digest)) if stored else None)
