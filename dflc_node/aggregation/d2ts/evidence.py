"""What the tests get to see of a round."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.d2ts.limits import bottom, ratio, top
from dflc_node.aggregation.exact import Floats
from dflc_node.aggregation.rule import RuleState, Updates


@dataclass(frozen=True)
class Lengths:
    """Each update's norm, and what an honest update of a site of its size measures."""

    norms: Floats
    longest: Floats
    shortest: Floats

    @classmethod
    def of(cls, norms: Floats, sizes: Floats, judges: NDArray[np.intp], f: int) -> "Lengths":
        """A site with k times another's data may take from 1 to k times its steps."""
        if (sizes == sizes[0]).all():
            ones = np.ones(len(norms))
            return cls(norms, top(norms[judges], f) * ones, bottom(norms[judges], f) * ones)
        times = sizes[:, None] / sizes[judges]
        longest = [top(row, f) for row in norms[judges] * np.maximum(times, 1.0)]
        shortest = [bottom(row, f) for row in norms[judges] * np.minimum(times, 1.0)]
        return cls(norms, np.array(longest), np.array(shortest))

    def of_those_at(self, places: NDArray[np.intp]) -> "Lengths":
        return Lengths(self.norms[places], self.longest[places], self.shortest[places])


class Evidence:
    """The updates that compete for the core. Every array is in their order.

    Making one enters the round into `state`: the moving average of each pair's cosine.
    """

    @staticmethod
    def start(nodes: int) -> RuleState:
        """`together` is the moving average of "both were in the round"."""
        pairs = {name: np.zeros((nodes, nodes)) for name in ("cosine", "together")}
        return pairs | {"norm": np.zeros(nodes)}

    def __init__(
        self,
        state: RuleState,
        updates: Updates,
        places: NDArray[np.intp],
        lengths: Lengths,
        f: int,
        memory: float,
    ) -> None:
        self._updates, self._places = updates, places
        self.ids, self.f, self.lengths = updates.ids[places], f, lengths.of_those_at(places)
        gram, cross, along = updates.products
        self.gram = gram[np.ix_(places, places)]
        self.along = along[places]  # the product with the core's last step
        norms = self.lengths.norms
        self.cosines = _cosines(self.gram, norms)
        self.repeats = ratio(cross[places], norms * state["norm"][self.ids]).clip(-1.0, 1.0)
        state["norm"][updates.ids] = lengths.norms  # for the cosine with the node's next update
        # Minibatch noise shrinks every cosine, so only what repeats counts as an update's length.
        clear = _cosines(self.gram, norms * np.sqrt(np.maximum(self.repeats, 0.3)))

        average, together, pairs = state["cosine"], state["together"], np.ix_(self.ids, self.ids)
        average[together == 0] = top(clear.ravel(), clear.size // 2)
        together *= 1.0 - memory
        together[pairs] += memory
        average[pairs] += (clear - average[pairs]) * memory / together[pairs]
        recent = np.flatnonzero(together.diagonal() > memory / 2)
        self.average = average[np.ix_(recent, recent)]  # also of nodes that were here lately
        self.here = np.searchsorted(recent, self.ids)  # where this round's nodes are among those
        self.presence = together.diagonal()[self.ids]

    @cached_property
    def accord(self) -> Floats:
        """For each row of `average`, its least cosine once f nodes are ignored."""
        return np.sort(self.average, axis=1)[:, self.f]

    @property
    def profiles(self) -> Floats:
        return self._updates.profiles[self._places]

    @property
    def triggers(self) -> Floats:
        """What f + 1 witnesses report at least: from 0 to 1, how much it looks like a backdoor."""
        return self._updates.testimony.triggers[self.ids]


def _cosines(gram: Floats, norms: Floats) -> Floats:
    cosines = ratio(gram, np.outer(norms, norms)).clip(-1.0, 1.0)
    np.fill_diagonal(cosines, 1.0)
    return cosines
