"""The game in which the attacker picks P_mal, and the defender guesses it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fusion_models.arrays import Floats
from fusion_models.generator import generate
from fusion_models.rules.bayes import Bayes, Optimum
from fusion_models.rules.rule import Rule
from fusion_models.scenarios import Scenario

STRATEGIES = (0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class Equilibrium(NamedTuple):
    error: float  # per bit
    attacker: Floats  # the probability of each strategy
    defender: Floats
    payoffs: Floats  # [attacker's, defender's]


def equilibrium(
    scenario: Scenario,
    windows: int = 20_000,
    seed: int = 0,
    rule: Callable[[Scenario], Rule] = Optimum,
    strategies: Sequence[float] = STRATEGIES,
) -> Equilibrium:
    """Payoffs are measured on that many windows each."""
    variants = [Scenario(**dict(scenario) | {"p_mal": p_mal}) for p_mal in strategies]
    payoffs = np.empty((len(variants), len(variants)))
    for row, attack in zip(payoffs, variants, strict=True):
        reports = generate(attack, windows, seed).reports
        # The expected error given the reports, which varies much less than a count of rare errors.
        ones = Bayes(attack).probabilities(reports)
        row[:] = [np.abs(rule(guess).decide(reports) - ones).mean() for guess in variants]
    attacker, defender = _minimax(-payoffs.T), _minimax(payoffs)
    return Equilibrium(float(attacker @ payoffs @ defender), attacker, defender, payoffs)


def _minimax(costs: Floats) -> Floats:
    """The mix of columns whose worst row costs least."""
    from scipy.optimize import linprog

    positive = 1 + (costs - costs.min()) / (np.ptp(costs) or 1)
    mix = linprog(-np.ones(costs.shape[1]), positive, np.ones(len(costs))).x
    return np.asarray(mix / mix.sum())
