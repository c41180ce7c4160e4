"""The exact posterior over state sequences, for a known law of attack with fresh liars.

If sensors lied independently, a sequence's likelihood would be a product over sensors, which one
sparse matrix product gives for all sequences. For any other law that product is an upper bound, so
the sum over sets of liars is needed only for the few sequences that the bound leaves in the race.
"""

from dataclasses import dataclass
from functools import reduce
from math import comb, log

import numpy as np
from numpy.typing import ArrayLike

from fusion_models.arrays import Bits, Floats, FusionError, Indices, Reports, checked
from fusion_models.rules.rule import Rule
from fusion_models.scenarios import Independent, Law, Scenario

MAX_BITS = 16  # of a hypothesis
_CELLS = 2**22  # in one table


@dataclass(frozen=True)
class Bayes(Rule):
    """The probability of each bit. No rule has a lower bit error rate on `law`."""

    law: Law
    _chunk = 2**22

    def check(self, steps: int, sensors: int) -> None:
        if (steps, sensors) != (self.law.window, self.law.sensors):
            raise FusionError(
                f"the reports have {steps} steps and {sensors} sensors, and the scenario "
                f"{self.law.window} and {self.law.sensors}; make them the same"
            )
        if hypothesis_bits(self.law) > MAX_BITS:
            raise FusionError(
                f"exact Bayes takes windows of up to {MAX_BITS} steps, or {MAX_BITS // 2} for a "
                f"synchronized attack, not {steps}; use shorter ones, or message passing"
            )

    def posterior(self, reports: ArrayLike) -> Floats:
        """P(sequence | reports) per window. Bit t of a column's index is the state at step t."""
        windows = checked(reports)
        self.check(*windows.shape[-2:])
        return _normalised(self._log_joint(windows.reshape(-1, *windows.shape[-2:]), 1e-12))

    def _of_windows(self, reports: Reports) -> Floats:
        bits = _bits_of(np.arange(2**self.law.window), self.law.window).astype(float)
        parts = np.array_split(reports, min(len(reports) * len(bits) // _CELLS + 1, len(reports)))
        return np.concatenate([self._reduce(part, bits) for part in parts])

    def _reduce(self, reports: Reports, bits: Floats) -> Floats:
        return (_normalised(self._log_joint(reports, 1e-9)) @ bits).round(9)

    def _log_joint(self, reports: Reports, negligible: float) -> Floats:
        def of(scenario: Scenario, weight: float) -> Floats:
            rows = _CELLS >> hypothesis_bits(scenario)  # of the tables by window and by pattern
            if (2 if reports.dtype == bool else 3) ** scenario.window > rows:
                rows = max(rows // scenario.sensors, 1)
            parts = (reports[start : start + rows] for start in range(0, len(reports), rows))
            return np.concatenate([_log_joint(scenario, weight, p, negligible) for p in parts])

        return reduce(np.logaddexp, map(of, *self.law.parts()))


class Optimum(Bayes):
    """The paper's OPT: the most probable sequence. Its probabilities are 0 and 1."""

    def _reduce(self, reports: Reports, bits: Floats) -> Floats:
        # Unless hypotheses add up to a sequence, all but the best are negligible.
        summed = len(self.law.parts()[0]) > 1 or hypothesis_bits(self.law) > self.law.window
        return np.asarray(bits[self._log_joint(reports, 1e-9 if summed else 0.99).argmax(axis=1)])


def _normalised(joint: Floats) -> Floats:
    joint -= joint.max(axis=1, keepdims=True)
    np.exp(joint, out=joint, where=joint > -50)
    np.maximum(joint, 0, out=joint)
    joint /= joint.sum(axis=1, keepdims=True)
    return joint


def hypothesis_bits(law: Law) -> int:
    """A hypothesis is the true sequence and, in a synchronized attack, the fake one."""
    return law.window * (1 + any(scenario.synchronized for scenario in law.parts()[0]))


def _log_joint(scenario: Scenario, weight: float, reports: Reports, negligible: float) -> Floats:
    """log P(reports, sequence), or -inf where that is negligible beside the window's best."""
    from scipy.sparse import csr_array  # a fifth of a second to import

    steps, (windows, _, sensors) = scenario.window, reports.shape
    true, fake = np.divmod(
        np.arange(2 ** hypothesis_bits(scenario)), 2 ** (steps * scenario.synchronized)
    )
    powers = 1 << np.arange(steps)
    codes = np.einsum("wts,t->ws", reports == 1, powers)
    codes |= np.einsum("wts,t->ws", reports == reports, powers) << steps
    patterns, index = np.unique(codes, return_inverse=True)
    index = index.reshape(codes.shape)

    share = _possible(scenario.liar_share)
    honest = (1 - share) * _chances(patterns, true, scenario.noise, steps)
    observed = fake if scenario.synchronized else true
    liar = share * _chances(patterns, observed, scenario.liar_error, steps)
    # What does not depend on the reports is spread over the sensors, as this table is the smaller.
    prior = (
        log(weight)
        + _log_prior(scenario, true)
        + _log_prior(scenario, fake) * scenario.synchronized
    )
    rate, made = _possible(scenario.missing), np.bitwise_count(patterns >> steps)[:, None]
    table = (
        np.log(honest + liar) + prior / sensors + made * log(1 - rate) + (steps - made) * log(rate)
    )
    counts = csr_array((np.ones(index.size), index.ravel(), np.arange(windows + 1) * sensors))
    joint: Floats = counts @ table
    if not isinstance(scenario.liars, Independent):
        _correct(joint, scenario, share, liar / (honest + liar), index, negligible)
    if scenario.synchronized:
        joint = np.logaddexp.reduce(joint.reshape(windows, 2**steps, -1), axis=2)
    return joint


def _possible(chance: float) -> float:
    """Never quite 0 or 1, so that impossible reports still get an answer."""
    return min(max(chance, 1e-15), 1 - 1e-15)


def _correct(
    joint: Floats,
    scenario: Scenario,
    share: float,
    lying: Floats,
    index: Indices,
    negligible: float,
) -> None:
    """Turn the figures for independent liars into those for the scenario's law of their number."""
    law, n = np.trim_zeros(scenario.count_law(), "b"), scenario.sensors
    independent = [
        log(comb(n, k)) + k * log(share) + (n - k) * log(1 - share) for k in range(len(law))
    ]
    ratios = law / np.maximum(np.exp(independent), 1e-300)

    def exact(windows: Indices, hypotheses: Indices) -> Floats:
        by_count = np.zeros((len(law), len(windows)))  # P(k of the sensors so far are liars)
        by_count[0] = 1
        for sensor, patterns in enumerate(index.T):
            reached = by_count[: sensor + 2]
            moved = reached * lying[patterns[windows], hypotheses]
            reached -= moved
            reached[1:] += moved[:-1]
        return np.asarray(joint[windows, hypotheses] + np.log(ratios @ by_count + 1e-300))

    best = exact(np.arange(len(joint)), joint.argmax(axis=1))
    alive = np.nonzero(joint >= best[:, None] + log(negligible / ratios.max()))
    parts = range(0, len(alive[0]), stride := max(2**16 // len(law), 64))
    values = [exact(alive[0][i : i + stride], alive[1][i : i + stride]) for i in parts]
    joint[:] = -np.inf
    joint[alive] = np.concatenate(values)


def _chances(patterns: Indices, observed: Indices, error: float, steps: int) -> Floats:
    """[pattern, hypothesis]: of a sensor's reports, if it errs about `observed` that often."""
    made, error = patterns[:, None] >> steps, _possible(error)
    odds = (error / (1 - error)) ** np.arange(steps + 1.0)
    wrong = np.bitwise_count((patterns[:, None] ^ observed) & made)
    return np.asarray(odds[wrong] * (1 - error) ** np.bitwise_count(made).astype(float))


def _log_prior(scenario: Scenario, sequences: Indices) -> Floats:
    bits = _bits_of(sequences, scenario.window)
    chances = np.where(bits, 1 - scenario.p0, scenario.p0)
    if scenario.rho is not None:
        chances[:, 1:] = np.where(np.diff(bits), 1 - scenario.rho, scenario.rho)
    return np.asarray(np.log(np.maximum(chances, 1e-300)).sum(axis=1))


def _bits_of(sequences: Indices, steps: int) -> Bits:
    bits: Bits = sequences[:, None] & (1 << np.arange(steps)) != 0
    return bits
