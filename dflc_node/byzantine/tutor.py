"""An attacker's use of the task, to find out how the honest loss behaves."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dflc_node.aggregation.layout import Float32s, Layout, raw
from dflc_node.tasks.hosted import HostedTask
from dflc_node.tasks.own import TaskError
from dflc_node.wire.blobs import in_memory


class Tutor(NamedTuple):
    """A real node has its own task. In a simulation it has copies of the honest sites' tasks."""

    layout: Layout
    tasks: Callable[[], Sequence[HostedTask]]
    update: memoryview  # which they fill
    model: memoryview  # the agreed one

    def train(self, parameters: Float32s, round: int, *, brief: bool) -> Float32s:
        """The mean change from training these parameters, for one step only if `brief`."""
        model = in_memory([raw(parameters), self.model[parameters.nbytes :]])
        tasks, total = self.tasks(), np.zeros_like(parameters)
        for task in tasks:
            with suppress(TaskError):
                task.load(model)
                task.train(round, (), brief=brief)
                total += np.nan_to_num(self.layout.flat(self.update)) / len(tasks)
        return total
