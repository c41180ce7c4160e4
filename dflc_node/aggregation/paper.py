"""D2TS as we read the summary of the paper. Its weights never reach zero; it is for comparison."""

from dataclasses import dataclass
from math import fsum

import numpy as np

from dflc_node.aggregation.exact import Floats, flushed, row_sums, squared_distances
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Rule, RuleState, Updates, Verdict


@dataclass(frozen=True)
class PaperD2TS(Rule):
    kappa: float = 0.2  # the share of a round's score in trust
    alpha: float = 0.5  # the share of the spatial score in that
    window: int = 5  # rounds over which a node's changes are averaged

    def start(self) -> RuleState:
        """For each node: its trust, last squared norm, rounds seen, and window of changes."""
        state = {name: np.zeros(self.nodes) for name in ("trust", "last", "seen")}
        return state | {"changes": np.zeros((self.window, self.nodes))}

    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        ids, (gram, cross, _) = updates.ids, updates.products
        trust, last, seen, changes = (state[part] for part in ("trust", "last", "seen", "changes"))
        neighbours = max(self.nodes - self.faulty - 2, 1)
        spread = row_sums(np.sort(squared_distances(gram))[:, 1 : neighbours + 1]) / neighbours

        change = np.maximum(gram.diagonal() + last[ids] - 2.0 * cross, 0.0)
        changes[seen[ids].astype(int) % self.window, ids] = change
        seen[ids] += 1
        last[ids] = gram.diagonal()
        variation = row_sums(changes.T[ids]) / np.minimum(seen[ids], self.window)

        spatial, temporal = _rescaled(spread), _rescaled(variation)
        trust *= 1.0 - self.kappa  # also of the absent
        trust[ids] += self.kappa * (self.alpha * spatial + (1.0 - self.alpha) * temporal)
        trust[:] = flushed(trust)
        weights = trust[ids] / fsum(trust[ids])
        causes = np.where(spatial < temporal, Reason.OPPOSES, Reason.TEMPORAL)
        return Verdict(weights, trust.copy(), causes * (weights < 0.8 / len(ids)))


def _rescaled(costs: Floats) -> Floats:
    """The lowest becomes 1 and the highest 0."""
    span = costs.max() - costs.min()
    scores: Floats = (costs.max() - costs) / span if span > 0 else np.ones(len(costs))
    return scores
