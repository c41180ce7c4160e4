"""Learning each source's two error rates from the reports alone, by expectation maximisation.

After "Maximum Likelihood Estimation of Observer Error-Rates Using the EM Algorithm". Priors keep it
sound on a handful of steps: a source's two rates are drawn towards each other, and their mean
towards being right. A source that is mostly wrong is not dropped, but read backwards.
"""

from dataclasses import dataclass

import numpy as np

from fusion_models.arrays import Floats, Votes, log_odds, logistic
from fusion_models.rules.rule import SparseRule
from fusion_models.rules.voting import Majority


@dataclass(frozen=True)
class DawidSkene(SparseRule):
    """The priors count as that many reports, or items."""

    right: float = 0.6
    wrong: float = 0.4
    alike: float = 2.0  # that a source is as good on 0 as on 1
    balanced: float = 10.0  # that both states are as common
    iterations: int = 100

    def of_votes(self, votes: Votes) -> Floats:
        cell = 2 * votes.voter + (votes.sign > 0)  # who said what
        said = np.bincount(cell, minlength=2 * len(votes.home)).reshape(-1, 2).T
        heard = (votes.by_step(np.abs(votes.sign)) > 0).reshape(votes.windows, -1)
        belief = Majority().of_votes(votes)
        for _ in range(self.iterations):
            # [report, voter]: how often the state was 1, and 0
            ones = np.bincount(cell, belief[votes.step], said.size).reshape(-1, 2).T
            zeros = said - ones
            skill = (ones[1] + zeros[0] + self.right) / (said.sum(0) + self.right + self.wrong)
            hit = (ones[1] + self.alike * skill) / (ones.sum(axis=0) + self.alike)
            alarm = (zeros[1] + self.alike * (1 - skill)) / (zeros.sum(axis=0) + self.alike)
            evidence = np.log(np.stack([(1 - hit) / (1 - alarm), hit / alarm], axis=1))
            common = (belief.reshape(heard.shape) * heard).sum(axis=1) + self.balanced / 2
            prior = log_odds(common / (heard.sum(axis=1) + self.balanced)).repeat(votes.length)
            before, belief = belief, logistic(prior + votes.by_step(evidence.ravel()[cell]))
            if np.abs(belief - before).max(initial=0) < 1e-3:
                break
        return upright(votes, belief)


def upright(votes: Votes, belief: Floats) -> Floats:
    """Reports fit the opposite states just as well. Take those that most sources agree with."""
    support = np.tanh(votes.by_voter(votes.sign * (2 * belief - 1)[votes.step]))
    return np.where((votes.by_window(support) < -1e-9).repeat(votes.length), 1 - belief, belief)
