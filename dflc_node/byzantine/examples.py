"""Changes to a built-in task's training data. They are sent to the task's process by name."""

import numpy as np

from dflc_node.aggregation.layout import Array
from dflc_node.tasks.task import Examples


def flip_labels(share: float, examples: Examples) -> None:
    chosen = _chosen(share, examples)
    examples.labels[chosen] = examples.classes - 1 - examples.labels[chosen]


def plant_trigger(share: float, examples: Examples) -> None:
    chosen = _chosen(share, examples)
    examples.stamp(triggered := examples.inputs[chosen])
    examples.inputs[chosen], examples.labels[chosen] = triggered, 0


def _chosen(share: float, examples: Examples) -> Array:
    """The places of a share of the examples, spread evenly over the batches."""
    taken = np.floor(np.arange(len(examples.labels) + 1) * share)
    return np.flatnonzero(np.diff(taken))
