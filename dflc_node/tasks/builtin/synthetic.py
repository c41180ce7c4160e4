"""A task with no data and no torch, for measuring and testing everything else."""

import time
from collections.abc import Mapping

import numpy as np

from dflc_node.aggregation.layout import BLOCK, CHUNK, Array, Weights
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.tasks.task import Site, Task, Turn

TENSORS = 16
PERIOD = 16 * BLOCK  # after which a tensor's values repeat, so that an update costs next to nothing
_POLL = 0.01  # seconds


class SyntheticTask(Task):
    """Pulls the model towards a fixed target, with noise that differs by node and round."""

    def __init__(self, site: Site) -> None:
        self._site = site
        values = max(round(site.options["megabytes"] * 1e6 / 4), 1)
        each = values // TENSORS // BLOCK * BLOCK
        sizes = [each] * (TENSORS - 1) + [values - each * (TENSORS - 1)]
        self.structure = Structure(
            tuple(
                Tensor(f"layer{i:02}", "float32", (size,)) for i, size in enumerate(sizes) if size
            )
        )
        self._noise = np.random.default_rng(site.seed).standard_normal(4 * CHUNK, np.float32)
        self._target = self._noise[:PERIOD]
        self._model = Weights({}, {})

    def initial(self, name: str) -> Array:
        (shape,) = (tensor.shape for tensor in self.structure.parameters if tensor.name == name)
        return np.broadcast_to(np.float32(0), shape)

    def load(self, model: Weights) -> None:
        self._model = model

    def train(self, turn: Turn, update: Weights) -> None:
        site = self._site
        rng = np.random.default_rng([site.seed, site.index, turn.round])
        seconds = site.options["seconds"] * rng.uniform(1, 1 + site.options["spread"])
        end = time.monotonic() + seconds
        start = rng.integers(PERIOD, len(self._noise) - PERIOD)
        aim = self._target + np.float32(0.3) * self._noise[start : start + PERIOD]
        for name, change in update.parameters.items():
            model = self._model.parameters[name][:PERIOD]
            step, whole = 0.05 * (aim[: len(model)] - model), len(change) - len(change) % len(model)
            change[:whole].reshape(-1, len(step))[:] = step
            change[whole:] = step[: len(change) - whole]
        while (left := end - time.monotonic()) > 0 and not turn.expired():
            time.sleep(min(left, _POLL))

    def evaluate(self) -> Mapping[str, float]:
        sample = next(iter(self._model.parameters.values()))[:BLOCK]
        return {"loss": float(np.mean((sample - self._target[: len(sample)]) ** 2))}


make = blank = SyntheticTask
