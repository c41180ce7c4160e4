"""The rules that keep no scores: mean, Multi-Krum, trimmed mean and median."""

from collections.abc import Iterator
from math import fsum

import numpy as np

from dflc_node.aggregation.exact import Floats, row_sums, squared_distances
from dflc_node.aggregation.layout import Float32s
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Rule, RuleState, Updates, Verdict


class Mean(Rule):
    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        sizes = self.sizes_of(updates)
        return Verdict(sizes / fsum(sizes), np.ones(self.nodes), np.zeros(len(sizes), int))


class MultiKrum(Rule):
    """The mean of the m - f updates that are closest to their m - f - 2 nearest neighbours."""

    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        count = len(updates.ids)
        kept = count - self.f_among(updates)
        nearest = np.sort(squared_distances(updates.products.gram))[:, 1 : max(kept - 1, 2)]
        weights = np.zeros(count)
        weights[np.argsort(row_sums(nearest), kind="stable")[:kept]] = 1 / kept
        return Verdict(weights, np.ones(self.nodes), (weights == 0) * Reason.OPPOSES)


class TrimmedMean(Mean):
    """Coordinate by coordinate, the mean without the f smallest and the f largest."""

    def trimmed(self, updates: Updates) -> int:
        return self.f_among(updates)

    def combine(self, updates: Updates, weights: Floats) -> Iterator[Float32s]:
        cut, count = self.trimmed(updates), len(updates.ids)
        for chunk in updates.codec.chunks():
            # Decoding is exact, and gives neither -0.0 nor subnormals, so every sort agrees.
            values = np.stack([update.values(chunk) for update in updates.encoded], axis=-1)
            values.sort()
            total = np.zeros(chunk.shape, np.float32)
            for rank in range(cut, count - cut):
                total += values[..., rank]
            yield total / np.float32(count - 2 * cut)


class Median(TrimmedMean):
    """Of an even number, the mean of the middle two."""

    def trimmed(self, updates: Updates) -> int:
        return (len(updates.ids) - 1) // 2
