"""The one call shape of every aggregation rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.codec import Codec, Encoded
from dflc_node.aggregation.exact import (
    Floats,
    Products,
    inner_products,
    input_profiles,
    weighted_sum,
)
from dflc_node.aggregation.layout import Float32s

RuleState = dict[str, Floats]
"""What a rule carries from round to round. It is stored by name, so parts can be added."""


@dataclass(frozen=True)
class Updates:
    """A round's non-empty updates. What a rule does not ask for is not computed."""

    codec: Codec
    ids: NDArray[np.intp]  # whose they are, ascending
    encoded: Sequence[Encoded]
    previous: Sequence[Encoded | None]  # each of those nodes' last update
    aggregate: Encoded | None  # the last round's

    @cached_property
    def products(self) -> Products:
        return inner_products(self.codec, self.encoded, self.previous, self.aggregate)

    @cached_property
    def profiles(self) -> Floats:
        return input_profiles(self.codec, self.encoded)


class Verdict(NamedTuple):
    weights: Floats  # of each update
    trust: Floats  # of every node
    reasons: NDArray[np.int_]  # for each update


@dataclass(frozen=True)
class Rule(ABC):
    """Weighs a round's updates. A subclass's further fields are its `trust.*` settings."""

    nodes: int
    faulty: int

    def start(self) -> RuleState:
        """Its memory before the first round. Without any, it sees no past at all."""
        return {}

    def resume(self, trust: Floats) -> RuleState:
        """Its memory where only each node's trust is known of the rounds before."""
        state = self.start()
        return state | {"trust": trust} if "trust" in state else state

    @abstractmethod
    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        """Return the weights. `state` is this rule's memory, and is updated in place."""

    def combine(self, updates: Updates, weights: Floats) -> Iterator[Float32s]:
        """The step, in the layout's chunks."""
        return weighted_sum(updates.codec, updates.encoded, weights)

    def probe(self, cosines: Floats) -> Sequence[Floats]:
        """For the fingerprint: what its inner tests make of this square matrix of cosines.

        A few rounds of updates do not reach every threshold, and each must show in the fingerprint.
        """
        return ()

    def f_among(self, updates: Updates) -> int:
        """Fewer than F once some are excluded, as they can then no longer be half."""
        return min(self.faulty, (len(updates.ids) - 1) // 2)
