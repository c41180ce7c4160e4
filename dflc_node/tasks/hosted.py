"""A task that has joined a cluster, as a node or the simulator calls it, wherever it runs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Layout, Weights
from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.own import failures_caught
from dflc_node.tasks.task import Examples, Site, Taint, Task, Turn
from dflc_node.wire.blobs import Blob


class HostedTask(Protocol):
    """Each call blocks, and raises `TaskError` for whatever goes wrong in the task."""

    public: tuple[str, ...] | None
    """As `Task.public`."""

    def load(self, model: Blob) -> None: ...

    def evaluate(self, round: int) -> dict[str, float]:
        """The loaded model is that round's."""

    def load_draft(self) -> None:
        """Take up the model that the caller has put in the update buffer, to try it out."""

    def loss(self, round: int) -> float | None:
        """Of the loaded model. Within a round it is always on the same data."""

    def train(
        self, round: int, taints: Sequence[Taint], *, brief: bool = False
    ) -> dict[str, float]:
        """Fill the update buffer, and return the metrics. A brief turn has expired at its start."""


class LocalTask:
    """A `HostedTask` in this process."""

    def __init__(
        self,
        task: Task,
        site: Site,
        layout: Layout,
        update: memoryview,
        clock: TurnClock | None = None,
        around: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        """Only rank 0 fills `update`. Without `clock`, no turn ever expires.

        The task's code runs inside `around`.
        """
        self._task = task
        self._site = site
        self.public = task.public
        self._layout = layout
        self._draft = layout.named(update)
        self._update = Weights({}, {}) if site.rank else self._draft
        self._clock = clock
        self._around = around
        self._witnessing = site.entropy(0).generate_state(4).tolist()

    def load(self, model: Blob) -> None:
        with self._around(), failures_caught():
            self._task.load(self._layout.named(model.data))

    def load_draft(self) -> None:
        with self._around(), failures_caught():
            self._task.load(self._draft)

    def loss(self, round: int) -> float | None:
        with self._around(), failures_caught():
            return self._task.loss(SeedSequence([*self._witnessing, round]))

    def evaluate(self, round: int) -> dict[str, float]:
        self._task.model_round = round
        with self._around(), failures_caught():
            return as_metrics(self._task.evaluate())

    def train(
        self, round: int, taints: Sequence[Taint], *, brief: bool = False
    ) -> dict[str, float]:
        def show(examples: Examples) -> None:
            for taint in taints:
                taint(examples)

        expired = self._clock.start_turn() if self._clock else Turn.expired
        turn = Turn(round, (lambda: True) if brief else expired, show, self._site.entropy(round))
        with self._around(), failures_caught():
            measured = self._task.train(turn, self._update)
            return as_metrics(measured) if isinstance(measured, Mapping) else {}
