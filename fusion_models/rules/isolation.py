"""Rules that drop the sensors of least repute, and vote again."""

from dataclasses import dataclass

import numpy as np

from fusion_models.arrays import Bits, Floats, Votes, log_odds, logistic
from fusion_models.rules.rule import SparseRule
from fusion_models.rules.voting import share_of_ones
from fusion_models.scenarios import Scenario


@dataclass(frozen=True)
class HardIsolation(SparseRule):
    """HardIS: drop each sensor that differs from the majority in over that share of its reports."""

    tolerance: float = 0.4

    def of_votes(self, votes: Votes) -> Floats:
        decided = np.where(votes.by_step(votes.sign) > 0, 1, -1)
        differing = votes.by_voter((votes.sign != decided[votes.step]) * 1.0)
        made = votes.by_voter(np.abs(votes.sign))
        return _vote_again(votes, differing <= self.tolerance * made + 1e-9)


@dataclass(frozen=True)
class SoftIsolation(SparseRule):
    """SoftIS: score each sensor by how sure one can be of what it observed before any attack.

    Those stay whose score is at least `threshold` of the way from the lowest to the highest.
    """

    scenario: Scenario
    threshold: float = 0.45

    def of_votes(self, votes: Votes) -> Floats:
        s = self.scenario
        flip = s.liar_share * s.p_mal
        local = s.noise * (1 - flip) + (1 - s.noise) * flip
        weight = log_odds(1 - (local * (1 - flip) + (1 - local) * flip))
        others = logistic(weight * (votes.by_step(votes.sign)[votes.step] - votes.sign))
        odds = log_odds(1 - flip) * votes.sign + log_odds(local + others * (1 - 2 * local))

        made = votes.by_voter(np.abs(votes.sign))
        scores = votes.by_voter(np.abs(odds)) / np.maximum(made, 1)
        lowest, highest = np.full(votes.windows, np.inf), np.zeros(votes.windows)
        np.minimum.at(lowest, votes.home[made > 0], scores[made > 0])
        np.maximum.at(highest, votes.home, scores)
        bar = highest - (1 - self.threshold) * (highest - np.minimum(lowest, highest))
        return _vote_again(votes, scores >= bar[votes.home] - 1e-9)


def _vote_again(votes: Votes, kept: Bits) -> Floats:
    """At a step at which none would stay, all do."""
    counted = kept[votes.voter].astype(float)
    return share_of_ones(votes, counted + (votes.by_step(counted) == 0)[votes.step])
