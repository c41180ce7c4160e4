"""The paper's four measures, each with its 95% confidence interval."""

from math import sqrt
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fusion_models.arrays import Floats, FusionError

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Scores(NamedTuple):
    loss: Estimate  # the mean squared error of the probabilities
    p_e: Estimate  # the share of windows with any wrong bit
    ber: Estimate  # the share of wrong bits
    accuracy: Estimate  # 1 - p_e


def score(probabilities: ArrayLike, states: ArrayLike) -> Scores:
    """Both have the shape (windows, steps)."""
    guess, truth = np.atleast_2d(np.asarray(probabilities, float), np.asarray(states, float))
    if guess.shape != truth.shape or not truth.size:
        raise FusionError(f"cannot score decisions of shape {guess.shape} on states {truth.shape}")
    wrong = (guess > 0.5) != truth
    p_e = _estimate(wrong.any(axis=1, keepdims=True) * 1.0)
    accuracy = Estimate(1 - p_e.value, 1 - p_e.high, 1 - p_e.low)
    return Scores(_estimate((guess - truth) ** 2), p_e, _estimate(wrong * 1.0), accuracy)


def _estimate(values: Floats) -> Estimate:
    """Wilson's interval. A window's errors come together, so it counts for less than its steps."""
    mean, windows = float(values.mean()), len(values)
    count = float(values.size if windows == 1 else windows)
    if windows > 1 and (variance := values.mean(axis=1).var()) > 0:
        count = windows * mean * (1 - mean) / float(variance)
    centre = (mean + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * sqrt(mean * (1 - mean) / count + (_Z / (2 * count)) ** 2) / (1 + _Z**2 / count)
    return Estimate(mean, min(max(centre - reach, 0), mean), max(min(centre + reach, 1), mean))
