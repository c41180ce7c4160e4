"""The default rule, dual-domain trust scoring. docs/aggregation.md gives its formulas.

Trust comes from directions alone, so a site with unusual data is not locked out for having a large
update. Size is dealt with by clipping.
"""

from dataclasses import dataclass
from math import fsum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.exact import Floats, Products, flushed

_NEVER_ZERO = 1e-300


class History(NamedTuple):
    """What the rule carries from round to round, as views of one array."""

    trust: Floats
    spatial: Floats
    norm: Floats  # of each node's last update
    pull: Floats  # <update, aggregate> last round; infinite for a node that was absent
    cosine: Floats  # [i, j]: moving average over the rounds that both were in
    together: Floats  # [i, j]: moving average of "both were in"

    @classmethod
    def over(cls, numbers: Floats, nodes: int) -> Self:
        rows = numbers.reshape(-1, nodes)
        return cls(rows[0], rows[1], rows[2], rows[3], rows[4 : 4 + nodes], rows[4 + nodes :])


@dataclass(frozen=True)
class D2TS:
    nodes: int
    faulty: int
    kappa: float = 0.2  # the share of a round's score in trust
    memory: float = 0.1  # the share of a round's cosines in their average
    slack: float = 1.3  # how far beyond the honest range is let pass

    def start(self) -> Floats:
        numbers = np.zeros((4 + 2 * self.nodes) * self.nodes)
        history = History.over(numbers, self.nodes)
        history.trust[:] = history.spatial[:] = 1.0
        history.pull[:] = np.inf
        return numbers

    def trust(self, numbers: Floats) -> Floats:
        return History.over(numbers, self.nodes).trust

    def weigh(self, numbers: Floats, ids: NDArray[np.intp], products: Products) -> Floats:
        """The weights of the updates of nodes `ids`, ascending. It moves `numbers` on a round."""
        past = History.over(numbers, self.nodes)
        liars = min(self.faulty, (len(ids) - 1) // 2)
        norm = np.sqrt(products.gram.diagonal())
        honest_norm = _top(norm, liars)

        self._average_cosines(past, ids, norm, products)
        spatial = self._spatial(past, ids, liars)
        oversized = norm > 2.0 * honest_norm
        spatial[oversized] = np.minimum(spatial, past.spatial[ids])[oversized]
        # After the model moves, a node that minimises a loss pulls less that way. If more nodes
        # fail this than can be lying, the test tells nothing.
        yields = products.along < past.pull[ids]
        score = spatial * yields if np.count_nonzero(~yields) <= liars else spatial
        past.trust[ids] += self.kappa * (score - past.trust[ids])

        merit = np.maximum(2.0 * np.minimum(past.trust[ids], spatial) - 1.0, 1e-6)
        # Attackers are never late, so being in every subset must not earn more say.
        presence = past.together.diagonal()[ids]
        share = merit * merit / np.maximum(presence, presence.max() / 2)
        weights: Floats = share / fsum(share) * _within(self.slack * honest_norm, norm)

        past.spatial[ids], past.norm[ids] = spatial, norm
        past.pull[:] = np.inf
        past.pull[ids] = _sums(products.gram * weights)
        for average in (past.trust, past.cosine, past.together):
            average[:] = flushed(average)
        return weights

    def _average_cosines(
        self, past: History, ids: NDArray[np.intp], norm: Floats, products: Products
    ) -> None:
        # Minibatch noise shrinks every cosine. What repeats from a node's last update is signal.
        repeated = products.cross / np.maximum(norm * past.norm[ids], _NEVER_ZERO)
        signal = norm * np.sqrt(repeated.clip(0.3, 1.0))
        cosine = (products.gram / np.maximum(np.outer(signal, signal), _NEVER_ZERO)).clip(-1, 1)
        np.fill_diagonal(cosine, 1.0)

        pairs = np.ix_(ids, ids)
        past.cosine[past.together == 0] = _top(cosine.ravel(), cosine.size // 2)
        past.together[:] *= 1.0 - self.memory
        past.together[pairs] += self.memory
        past.cosine[pairs] += (cosine - past.cosine[pairs]) * self.memory / past.together[pairs]

    def _spatial(self, past: History, ids: NDArray[np.intp], liars: int) -> Floats:
        """Below 1 for a node that pulls against the rest, or stands apart from a tight majority."""
        recent = np.flatnonzero(past.together.diagonal() > self.memory / 2)
        cosine, count = past.cosine[np.ix_(recent, recent)], len(recent)
        means = _sums(cosine) / count
        centred = cosine - means[:, None] - means + fsum(means) / count
        energy = _sums(centred * centred)
        balanced = self.slack * count / max(count - 1, 1)
        opposing = _within(max(_top(energy, min(2 * liars, count // 2)), balanced), energy)
        distance = np.maximum(1.0 - np.sort(cosine, axis=1)[:, liars], 1e-9)
        apart = _within(1.5 * _top(distance, liars), distance)
        scores: Floats = np.minimum(opposing, apart)[np.searchsorted(recent, ids)]
        return scores


def _top(values: Floats, ignoring: int) -> float:
    """The largest value, once that many larger ones are ignored."""
    return float(np.sort(values)[-1 - ignoring]) + 0.0  # sorts differ in where they put -0.0


def _within(limit: float, values: Floats) -> Floats:
    """The factor, at most 1, that brings each value within the limit."""
    over = values > limit
    factors = np.ones(len(values))
    factors[over] = limit / values[over]
    return factors


def _sums(matrix: Floats) -> Floats:
    return np.array([fsum(row) for row in matrix.tolist()])
