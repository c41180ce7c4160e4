"""Attacks that choose a harmful direction. Each sends the honest mean, plus a push that way."""

from abc import abstractmethod

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine.crafted import Tracking, usual_length, with_length


class Steering(Tracking):
    @abstractmethod
    def heading(self, mean: Float32s) -> Float32s: ...

    def steer(self, honest: Float32s, own: Float32s) -> Float32s:
        mean = honest.mean(axis=0)
        push = with_length(self.heading(mean), self.options["factor"] * usual_length(honest))
        return np.asarray(mean + push)


class Ascend(Steering):
    """Up the gradient of the honest loss, at the model that the honest updates lead to."""

    _slope: Float32s | float = 0.0

    def heading(self, mean: Float32s) -> Float32s:
        # A round's number chooses its batches, so other numbers give more data.
        rounds = (self.round + 1000 * batch for batch in range(4))
        steps = [self.tutor.train(self.model + mean, round, brief=True) for round in rounds]
        slope = -np.mean([with_length(step, 1) for step in steps], axis=0)
        self._slope = moved = np.asarray(self._slope + 0.3 * (slope - self._slope))
        return moved


class Retreat(Steering):
    """Away from a model that is trained at twice the cluster's pace. The loss rises only slowly."""

    _ahead: Float32s | None = None

    def heading(self, mean: Float32s) -> Float32s:
        ahead = self.model.copy() if self._ahead is None else self._ahead
        for round in range(2 * self.round, 2 * self.round + (20 if self._ahead is None else 2)):
            ahead += self.tutor.train(ahead, round, brief=False)
        self._ahead = ahead
        return self.model - ahead


class Decay(Steering):
    def heading(self, mean: Float32s) -> Float32s:
        return -self.model


class Drag(Steering):
    """Against the way that the honest updates have gone lately, to stall training."""

    def heading(self, mean: Float32s) -> Float32s:
        return -self.drift
