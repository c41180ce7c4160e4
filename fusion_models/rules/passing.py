"""Belief propagation between the states and the sensors' honesty, for windows of any length.

After "A Message Passing Approach for Decision Fusion in Adversarial Multi-Sensor Networks". Each
sensor is taken to lie independently, with the scenario's share of liars as the chance.
"""

from dataclasses import dataclass

import numpy as np

from fusion_models.arrays import Floats, Votes, log_odds, logistic
from fusion_models.rules.rule import SparseRule
from fusion_models.scenarios import Scenario


@dataclass(frozen=True)
class MessagePassing(SparseRule):
    scenario: Scenario
    iterations: int = 6

    def of_votes(self, votes: Votes) -> Floats:
        """If liars flip, the opposite states fit too, and propagation only ever finds one fit."""
        found = self._settle(votes, np.full(len(votes.sign), log_odds(self.scenario.liar_share)))
        agreeing = votes.by_voter(votes.sign * found[votes.step])
        opposite = self._settle(votes, 3 * np.sign(agreeing)[votes.voter])
        chance = logistic(self._fit(votes, found) - self._fit(votes, opposite)).repeat(votes.length)
        return (chance * logistic(found) + (1 - chance) * logistic(opposite)).round(12)

    @property
    def _right(self) -> tuple[float, float]:
        """The chance that an honest sensor reports the state, and that a liar does."""
        s = self.scenario
        errors = np.clip([s.noise, 0.5 if s.synchronized else s.liar_error], 1e-6, 1 - 1e-6)
        return 1 - errors[0], 1 - errors[1]

    def _settle(self, votes: Votes, lying: Floats) -> Floats:
        """The states' log-odds. `lying` is those of each vote's sensor being a liar."""
        (honest, liar), prior = self._right, log_odds(self.scenario.liar_share)
        for _ in range(self.iterations):
            told = votes.sign * log_odds(honest + logistic(lying) * (liar - honest))
            states = self._with_prior(votes.by_step(told).reshape(votes.windows, -1)).ravel()
            true = logistic(votes.sign * (states[votes.step] - told))
            shown = np.log(
                (1 - liar + true * (2 * liar - 1)) / (1 - honest + true * (2 * honest - 1))
            )
            lying = prior + votes.by_voter(shown)[votes.voter] - shown
        return states

    def _with_prior(self, evidence: Floats) -> Floats:
        s = self.scenario
        if s.rho is None:
            return evidence + log_odds(1 - s.p0)
        forward, backward = np.zeros((2, *evidence.shape))
        forward[:, 0] = log_odds(1 - s.p0)
        for step in range(1, evidence.shape[1]):
            for passed, source, target in ((forward, step - 1, step), (backward, -step, -step - 1)):
                known = logistic(passed[:, source] + evidence[:, source])
                passed[:, target] = log_odds(1 - s.rho + known * (2 * s.rho - 1))
        return np.asarray(evidence + forward + backward)

    def _fit(self, votes: Votes, odds: Floats) -> Floats:
        """The log-probability of each window's reports together with the likelier states."""
        s, states = self.scenario, np.sign(odds.round(9))
        true = (1 + votes.sign * states[votes.step]) / 2
        honest, liar = (
            votes.by_voter(np.log(1 - right + true * (2 * right - 1))) for right in self._right
        )
        fit = votes.by_window(np.logaddexp(honest, liar + log_odds(s.liar_share)))
        rows = states.reshape(votes.windows, -1)
        if s.rho is None:
            return np.asarray(fit + rows.sum(axis=1) * log_odds(1 - s.p0) / 2)
        repeats = (rows[:, 1:] * rows[:, :-1]).sum(axis=1)
        return np.asarray(fit + (rows[:, 0] * log_odds(1 - s.p0) + repeats * log_odds(s.rho)) / 2)
