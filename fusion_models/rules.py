"""Fusion rules that need no training: the majority vote and the exact Bayes rule."""

import numpy as np
from numpy.typing import NDArray

from fusion_models.generator import Bits
from fusion_models.scenarios import Floats, Scenario

MAX_HYPOTHESES = 2**16
_CHUNK = 2**13  # hypotheses x windows at a time, which keeps the recursion in cache


def majority(reports: Bits) -> Bits:
    """Vote at each step. A tie gives 0."""
    decided: Bits = np.count_nonzero(reports, axis=-1) > reports.shape[-1] // 2
    return decided


def bayes(scenario: Scenario, reports: Bits) -> Bits:
    """The likelier value of each bit. No rule has a lower bit error rate on `scenario`."""
    bits = _bits_of(np.arange(2**scenario.window), scenario.window)
    return posterior(scenario, reports) @ bits > 0.5


def bit_error_rate(decided: Bits, states: Bits) -> float:
    return float(np.mean(decided != states))


def posterior(scenario: Scenario, reports: Bits) -> Floats:
    """P(sequence | reports) per window. Bit t of a column's index is the state at step t."""
    steps = scenario.window
    if reports.shape[1:] != (steps, scenario.sensors):
        raise ValueError(
            f"reports have shape {reports.shape}; the scenario needs "
            f"(windows, {steps}, {scenario.sensors})"
        )
    # A hypothesis is the true sequence and the one that the liars observe.
    fakes = 2**steps if scenario.synchronized else 1
    if 2**steps * fakes > MAX_HYPOTHESES:
        raise ValueError(
            f"exact Bayes enumerates every sequence, and a window of {steps} is too long: "
            "the limit is 16 steps, or 8 for a synchronized attack"
        )
    true, fake = np.divmod(np.arange(2**steps * fakes), fakes)
    observed = fake if scenario.synchronized else true
    prior = _prior(scenario, true) * (_prior(scenario, fake) if scenario.synchronized else 1)

    words = np.einsum("wts,t->sw", reports, 1 << np.arange(steps))
    result = np.empty((len(reports), 2**steps))
    stride = max(_CHUNK // len(true), 1)
    for start in range(0, len(reports), stride):
        chunk = words[:, start : start + stride]
        joint = _likelihood(scenario, chunk, true, observed) * prior
        result[start : start + stride] = joint.reshape(len(joint), -1, fakes).sum(axis=2)
    result /= result.sum(axis=1, keepdims=True)
    return result


def _likelihood(
    scenario: Scenario, words: NDArray[np.intp], true: NDArray[np.intp], observed: NDArray[np.intp]
) -> Floats:
    """P(reports | hypothesis), up to a factor per window, summed over every set of liars."""
    weights = np.trim_zeros(scenario.set_weights(), "b")
    errors = np.arange(scenario.window + 1)
    if_honest, if_liar = (
        rate**errors * (1 - rate) ** errors[::-1] for rate in (scenario.noise, scenario.liar_error)
    )
    # by_count[k] sums over the ways in which k of the sensors so far can be the liars.
    by_count = np.zeros((len(weights), words.shape[1], len(true)))
    by_count[0] = 1
    for sensor, word in enumerate(words[:, :, None]):
        reached = by_count[: sensor + 2]
        one_more = reached[:-1] * if_liar[np.bitwise_count(word ^ observed)]
        reached *= if_honest[np.bitwise_count(word ^ true)]
        reached[1:] += one_more
        if sensor % 8 == 7:  # or many sensors would underflow
            reached /= reached.max(axis=(0, 2), keepdims=True)
    likelihood: Floats = np.einsum("k,kwh->wh", weights, by_count)
    return likelihood


def _prior(scenario: Scenario, sequences: NDArray[np.intp]) -> Floats:
    bits = _bits_of(sequences, scenario.window)
    chances = np.where(bits, 1 - scenario.p0, scenario.p0)
    if scenario.rho is not None:
        chances[:, 1:] = np.where(np.diff(bits), 1 - scenario.rho, scenario.rho)
    prior: Floats = chances.prod(axis=1)
    return prior


def _bits_of(sequences: NDArray[np.intp], steps: int) -> Bits:
    bits: Bits = sequences[:, None] & (1 << np.arange(steps)) != 0
    return bits
