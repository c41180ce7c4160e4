"""The default rule, dual-domain trust scoring. docs/aggregation.md gives its formulas.

Trust comes from directions alone, so a site is not locked out for having a large update. Size is
dealt with by clipping.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation import scores
from dflc_node.aggregation.exact import Floats, flushed, row_sums
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Rule, RuleState, Updates, Verdict
from dflc_node.aggregation.scores import ratio, top, within

FULL = 0.9  # the trust at which a node has its full say; at 0.5 it has none
_TESTS = np.array([Reason.OPPOSES, Reason.TEMPORAL, Reason.SOLITARY, Reason.PERSISTENT])


class History(NamedTuple):
    """What the rule carries from round to round."""

    trust: Floats
    spatial: Floats
    norm: Floats  # of each node's last update
    pull: Floats  # <update, aggregate> last round; infinite for a node that was absent
    lean: Floats  # the cosine of its last update with that round's aggregate
    habit: Floats  # moving average of what repeats in its updates, the aggregate aside
    stride: Floats  # the norm of the last aggregate, in every place
    doubts: Floats  # [test, i]: how much it has lately failed by, to say why its weight is low
    cosine: Floats  # [i, j]: moving average over the rounds that both were in
    together: Floats  # [i, j]: moving average of "both were in"


@dataclass(frozen=True)
class D2TS(Rule):
    kappa: float = 0.2  # the share of a round's score in trust
    memory: float = 0.1  # the share of a round's cosines in their average
    slack: float = 1.3  # how far beyond the honest range is let pass
    solitary: float = 0.025  # the share of an update that may lie where no others move

    def start(self) -> RuleState:
        nodes = self.nodes
        state = {name: np.zeros(nodes) for name in ("norm", "lean", "habit", "stride")}
        state |= {
            "trust": np.ones(nodes),
            "spatial": np.ones(nodes),
            "pull": np.full(nodes, np.inf),
        }
        state |= {name: np.zeros((nodes, nodes)) for name in ("cosine", "together")}
        return state | {"doubts": np.zeros((len(_TESTS), nodes))}

    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        past, f = History(**state), self.f_among(updates)
        ids, (gram, cross, along) = updates.ids, updates.products
        norm = np.sqrt(gram.diagonal())
        honest_norm, repeated = top(norm, f), ratio(cross, norm * past.norm[ids])

        recent = self._average_cosines(past, ids, gram, norm * np.sqrt(repeated.clip(0.3, 1.0)))
        cosine, here = past.cosine[np.ix_(recent, recent)], np.searchsorted(recent, ids)
        spatial = scores.spatial(cosine, f, self.slack)[here]
        spatial = np.minimum(spatial, np.where(norm > 2.0 * honest_norm, past.spatial[ids], 1.0))
        accord = np.minimum(spatial, scores.faint(cosine, f)[here])
        accord = np.minimum(accord, scores.sudden(ratio(gram, np.outer(norm, norm)), f))
        shared = scores.shared(updates.profiles, f, self.solitary)
        # After the model moves, a node that minimises a loss pulls less that way. If more nodes
        # fail this than can be lying, the test tells nothing.
        yields = along < past.pull[ids]
        yields |= np.count_nonzero(~yields) > f
        score = np.minimum(accord, shared)
        past.trust[ids] += self.kappa * (score * yields - past.trust[ids])

        own = repeated - ratio(along, norm * past.stride[ids]) * past.lean[ids]
        past.habit[ids] += self.kappa * (own - past.habit[ids])
        fresh = scores.fresh(past.habit[ids], f)
        merit = ((np.minimum(past.trust[ids], score) - 0.5) / (FULL - 0.5)).clip(1e-6, 1.0) * fresh
        # Attackers are never late, so being in every subset must not earn more say.
        seen = past.together.diagonal()[ids]
        share = merit * merit / np.maximum(seen, seen.max() / 2)
        # Nor may an update that is next to nothing water the others down.
        filling = np.minimum(ratio(self.slack * norm, np.full(len(ids), -top(-norm, f))), 1.0)
        share *= np.maximum(filling, 1e-6)
        clipping = within(self.slack * honest_norm, norm)
        weights: Floats = share / fsum(share) * clipping

        past.spatial[ids], past.norm[ids], past.pull[:] = spatial, norm, np.inf
        past.pull[ids] = pull = row_sums(gram * weights)
        past.stride[:] = sqrt(max(fsum(pull * weights), 0.0))
        past.lean[ids] = ratio(pull, norm * past.stride[ids])
        reasons = self._blame(past, ids, 1.0 - np.array([accord, yields, shared, fresh]))
        for part in past:
            part[:] = flushed(part)
        reasons = reasons * (merit < 1) | (clipping < 1) * Reason.CLIPPED
        reasons |= (filling < filling.max()) * Reason.SHORT
        return Verdict(weights, past.trust.copy(), reasons)

    def probe(self, cosines: Floats) -> Sequence[Floats]:
        f, profiles = self.faulty, cosines * cosines
        return (
            scores.faint(cosines, f),
            scores.sudden(cosines, f),
            scores.shared(profiles * profiles, f, self.solitary),
        )

    def _average_cosines(
        self, past: History, ids: NDArray[np.intp], gram: Floats, signal: Floats
    ) -> NDArray[np.intp]:
        """Minibatch noise shrinks every cosine, so only what repeats counts as an update's norm.

        It returns the nodes that were seen recently.
        """
        cosine = ratio(gram, np.outer(signal, signal)).clip(-1, 1)
        np.fill_diagonal(cosine, 1.0)
        pairs = np.ix_(ids, ids)
        past.cosine[past.together == 0] = top(cosine.ravel(), cosine.size // 2)
        past.together[:] *= 1.0 - self.memory
        past.together[pairs] += self.memory
        past.cosine[pairs] += (cosine - past.cosine[pairs]) * self.memory / past.together[pairs]
        return np.flatnonzero(past.together.diagonal() > self.memory / 2)

    def _blame(self, past: History, ids: NDArray[np.intp], doubts: Floats) -> NDArray[np.int_]:
        """The tests that each node has done worst in, lately or now."""
        past.doubts[:, ids] += self.kappa * (doubts - past.doubts[:, ids])
        worst = np.maximum(doubts, past.doubts[:, ids])
        blamed: NDArray[np.int_] = _TESTS @ (worst > worst.max(axis=0) / 3)
        return blamed
