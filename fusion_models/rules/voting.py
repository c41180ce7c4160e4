"""Rules that look at one step at a time."""

from dataclasses import dataclass

import numpy as np

from fusion_models.arrays import Floats, Votes, log_odds, logistic
from fusion_models.rules.rule import SparseRule
from fusion_models.scenarios import Scenario


class Majority(SparseRule):
    """Its probability is the share of the reports that say 1."""

    def of_votes(self, votes: Votes) -> Floats:
        return share_of_ones(votes, np.ones(len(votes.sign)))


@dataclass(frozen=True)
class ChairVarshney(SparseRule):
    """The likelihood ratio test for independent sensors, each of which may be a liar."""

    scenario: Scenario

    def of_votes(self, votes: Votes) -> Floats:
        s = self.scenario
        liar_error = 0.5 if s.synchronized else s.liar_error
        error = s.noise + s.liar_share * (liar_error - s.noise)
        return logistic(log_odds(1 - s.p0) + log_odds(1 - error) * votes.by_step(votes.sign))


def share_of_ones(votes: Votes, counted: Floats) -> Floats:
    """Among the votes for which `counted` is 1."""
    return 0.5 + 0.5 * votes.by_step(votes.sign * counted) / np.maximum(votes.by_step(counted), 1)
