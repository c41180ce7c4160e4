"""A task that has joined a cluster, as a node or the simulator calls it, wherever it runs."""

from collections.abc import Sequence
from typing import Protocol

from dflc_node.aggregation.layout import Layout, Weights
from dflc_node.tasks.clock import TurnClock
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.own import failures_caught
from dflc_node.tasks.task import Examples, Site, Taint, Task, Turn
from dflc_node.wire.blobs import Blob


class HostedTask(Protocol):
    """Each call blocks, and raises `TaskError` for whatever goes wrong in the task."""

    def load(self, model: Blob) -> None: ...

    def evaluate(self) -> dict[str, float]: ...

    def train(self, round: int, taints: Sequence[Taint]) -> None:
        """Fill the update buffer that the task was given."""


class LocalTask:
    """A `HostedTask` in this process."""

    def __init__(
        self,
        task: Task,
        site: Site,
        layout: Layout,
        update: memoryview | None,
        clock: TurnClock | None = None,
    ) -> None:
        """Without `update`, the result is not wanted. Without `clock`, no turn ever expires."""
        self._task = task
        self._site = site
        self._layout = layout
        self._update = Weights({}, {}) if update is None else layout.named(update)
        self._clock = clock

    def load(self, model: Blob) -> None:
        with failures_caught():
            self._task.load(self._layout.named(model.data))

    def evaluate(self) -> dict[str, float]:
        with failures_caught():
            return as_metrics(self._task.evaluate())

    def train(self, round: int, taints: Sequence[Taint]) -> None:
        def show(examples: Examples) -> None:
            for taint in taints:
                taint(examples)

        expired = self._clock.start_turn() if self._clock else Turn.expired
        with failures_caught():
            self._task.train(Turn(round, expired, show, self._site.entropy(round)), self._update)
