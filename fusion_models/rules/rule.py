"""The one call shape of every fusion rule and trained model."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from fusion_models.arrays import Bits, Floats, Reports, Votes, checked


class Rule(ABC):
    _chunk = 2**16  # reports at a time

    def probabilities(self, reports: ArrayLike) -> Floats:
        """P(state = 1) at each step, for one window (steps, sensors) or a stack of them.

        A step without any report gets 0.5.
        """
        given = checked(reports)
        windows = given.reshape(-1, *given.shape[-2:])
        self.check(*windows.shape[1:])
        found = np.empty(windows.shape[:2])
        stride = max(self._chunk // (windows.shape[1] * windows.shape[2]), 1)
        for start in range(0, len(windows), stride):
            found[start : start + stride] = self._of_windows(windows[start : start + stride])
        if windows.dtype.kind == "f":
            found[np.isnan(windows).all(axis=2)] = 0.5
        return found.reshape(given.shape[:-1])

    def decide(self, reports: ArrayLike) -> Bits:
        """The likelier state at each step. A tie gives 0."""
        return self.probabilities(reports) > 0.5

    def check(self, steps: int, sensors: int) -> None:  # noqa: B027
        """Refuse a size that this rule cannot take."""

    @abstractmethod
    def _of_windows(self, reports: Reports) -> Floats: ...


class SparseRule(Rule):
    """A rule whose time and memory follow the reports that were made."""

    @abstractmethod
    def of_votes(self, votes: Votes) -> Floats:
        """P(state = 1) for the steps of all windows, end to end."""

    def _of_windows(self, reports: Reports) -> Floats:
        return self.of_votes(Votes.of(reports)).reshape(reports.shape[:2])
