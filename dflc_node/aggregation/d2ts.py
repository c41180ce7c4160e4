"""The default rule, dual-domain trust scoring. docs/aggregation.md gives its formulas.

Trust comes from directions alone, so a site with unusual data is not locked out for having a large
update. Size is dealt with by clipping.
"""

from dataclasses import dataclass
from math import fsum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.exact import Floats, Products, flushed, ordered_sums, row_sums
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Rule, Updates, Verdict

FULL = 0.9  # the trust at which a node has its full say; at 0.5 it has none
_NEVER_ZERO = 1e-300


class History(NamedTuple):
    """What the rule carries from round to round, as views of one array."""

    trust: Floats
    spatial: Floats
    norm: Floats  # of each node's last update
    pull: Floats  # <update, aggregate> last round; infinite for a node that was absent
    doubts: Floats  # [test, i]: how much it has lately failed by, to say why its weight is low
    cosine: Floats  # [i, j]: moving average over the rounds that both were in
    together: Floats  # [i, j]: moving average of "both were in"

    @classmethod
    def over(cls, numbers: Floats, nodes: int) -> Self:
        rows = numbers.reshape(-1, nodes)
        return cls(rows[0], rows[1], rows[2], rows[3], *np.split(rows[4:], [3, 3 + nodes]))


@dataclass(frozen=True)
class D2TS(Rule):
    kappa: float = 0.2  # the share of a round's score in trust
    memory: float = 0.1  # the share of a round's cosines in their average
    slack: float = 1.3  # how far beyond the honest range is let pass
    solitary: float = 0.025  # the share of an update that may lie where no others move

    def start(self) -> Floats:
        numbers = np.zeros((7 + 2 * self.nodes) * self.nodes)
        history = History.over(numbers, self.nodes)
        history.trust[:] = history.spatial[:] = 1.0
        history.pull[:] = np.inf
        return numbers

    def weigh(self, numbers: Floats, updates: Updates) -> Verdict:
        past, liars = History.over(numbers, self.nodes), self.liars_among(updates)
        ids, products = updates.ids, updates.products
        norm = np.sqrt(products.gram.diagonal())
        honest_norm = _top(norm, liars)

        self._average_cosines(past, ids, norm, products)
        spatial = self._spatial(past, ids, liars)
        oversized = norm > 2.0 * honest_norm
        spatial[oversized] = np.minimum(spatial, past.spatial[ids])[oversized]
        shared = self._shared(updates.profiles, liars)
        # After the model moves, a node that minimises a loss pulls less that way. If more nodes
        # fail this than can be lying, the test tells nothing.
        yields = products.along < past.pull[ids]
        yields |= np.count_nonzero(~yields) > liars
        score = np.minimum(spatial, shared)
        past.trust[ids] += self.kappa * (score * yields - past.trust[ids])

        merit = ((np.minimum(past.trust[ids], score) - 0.5) / (FULL - 0.5)).clip(1e-6, 1.0)
        # Attackers are never late, so being in every subset must not earn more say.
        presence = past.together.diagonal()[ids]
        share = merit * merit / np.maximum(presence, presence.max() / 2)
        clipping = _within(self.slack * honest_norm, norm)
        weights: Floats = share / fsum(share) * clipping

        doubts = 1.0 - np.array([spatial, yields, shared])
        past.doubts[:, ids] += self.kappa * (doubts - past.doubts[:, ids])
        past.spatial[ids], past.norm[ids] = spatial, norm
        past.pull[:] = np.inf
        past.pull[ids] = row_sums(products.gram * weights)
        for average in (past.trust, past.doubts, past.cosine, past.together):
            average[:] = flushed(average)
        reasons = _blame(np.maximum(doubts, past.doubts[:, ids])) * (merit < 1)
        return Verdict(weights, past.trust.copy(), reasons | (clipping < 1) * Reason.CLIPPED)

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
        means = row_sums(cosine) / count
        centred = cosine - means[:, None] - means + fsum(means) / count
        energy = row_sums(centred * centred)
        usual = max(_top(energy, min(2 * liars, count // 2)), count / max(count - 1, 1))
        opposing = _within(self.slack * usual, energy)
        distance = np.maximum(1.0 - np.sort(cosine, axis=1)[:, liars], 1e-9)
        apart = _within(1.5 * _top(distance, liars), distance)
        scores: Floats = np.minimum(opposing, apart)[np.searchsorted(recent, ids)]
        return scores

    def _shared(self, profiles: Floats, liars: int) -> Floats:
        """Below 1 for a node that teaches the model to read inputs which the others leave alone.

        Honest sites that differ pull against each other, on the same weights. Nobody pulls against
        a backdoor, since nobody else has its trigger.
        """
        lengths = np.sqrt(ordered_sums(profiles * profiles))
        shapes = profiles / np.maximum(lengths, _NEVER_ZERO)[:, None]
        beyond = np.maximum(shapes - 2.0 * np.sort(shapes, axis=0)[-1 - liars], 0.0)
        solitary = ordered_sums(beyond * beyond)
        return _within(max(self.solitary, 3.0 * _top(solitary, liars)), solitary)


def _blame(doubts: Floats) -> NDArray[np.int_]:
    """The tests that each node has done worst in, lately or now."""
    flags = np.array([Reason.OPPOSES, Reason.TEMPORAL, Reason.SOLITARY])
    blamed: NDArray[np.int_] = flags @ (doubts > doubts.max(axis=0) / 3)
    return blamed


def _top(values: Floats, ignoring: int) -> float:
    """The largest value, once that many larger ones are ignored."""
    return float(np.sort(values)[-1 - ignoring]) + 0.0  # sorts differ in where they put -0.0


def _within(limit: float, values: Floats) -> Floats:
    """The factor, at most 1, that brings each value within the limit."""
    over = values > limit
    factors = np.ones(len(values))
    factors[over] = limit / values[over]
    return factors
