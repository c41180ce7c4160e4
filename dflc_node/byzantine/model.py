"""Attacks on the model that need nobody else's update. Consensus cannot see them."""

from functools import partial

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.examples import flip_labels, plant_trigger
from dflc_node.tasks.task import Taint


class LabelFlip(Attack):
    def taint(self) -> Taint:
        return partial(flip_labels, self.options["share"])


class Backdoor(Attack):
    """BadNets, or the task's own trigger."""

    def taint(self) -> Taint:
        return partial(plant_trigger, self.options["share"])

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        change *= self.options["factor"]


class Scale(Attack):
    sign = 1

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        change *= self.sign * self.options["factor"]


class SignFlip(Scale):
    sign = -1


class Noise(Attack):
    """All such attackers draw the same noise, so that it does not average out."""

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        deviation = np.linalg.norm(change) / max(len(change), 1) ** 0.5
        rng = np.random.default_rng([self.role.genesis.settings.seed, round, 1])
        rng.standard_normal(out=change, dtype=np.float32)
        change *= deviation * self.options["factor"]


class FreeRide(Attack):
    """Passes the model's last step off as its own work."""

    _before: Float32s | None = None

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        np.subtract(model, model if self._before is None else self._before, out=change)
        change *= self.options["factor"]
        self._before = model.copy()


class Replay(Attack):
    """Passes its first update off as a new one, for good."""

    _first: Float32s | None = None

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        self._first = change.copy() if self._first is None else self._first
        np.multiply(self._first, self.options["factor"], out=change)
