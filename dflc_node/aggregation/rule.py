"""The one call shape of every aggregation rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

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
from dflc_node.aggregation.reports import Report, Testimony

RuleState = dict[str, Floats]
"""What a rule carries from round to round. It is stored by name, so parts can be added."""


class Entry(NamedTuple):
    """One node's share in a round."""

    update: Encoded
    age: int = 0  # how many rounds older than the agreed model the one that it was trained from is
    report: Report = Report()


class Past(NamedTuple):
    """The vectors that are kept of earlier rounds, for a rule with a state."""

    latest: Sequence[Encoded | None]  # each node's last update
    aggregate: Encoded | None = None  # the last round's weighted sum, without guests
    course: Encoded | None = None  # the moving average of those, while the rule asks for it


class Part(NamedTuple):
    """What a guest would add to the model: multiples of its last update and of the course."""

    own: float
    course: float
    leeway: float = 0.0  # the share of a witness's tolerance that it may use

    def times(self, factor: float) -> "Part":
        return Part(factor * self.own, factor * self.course)


@dataclass(frozen=True)
class Updates:
    """A round's non-empty updates. What a rule does not ask for is not computed."""

    codec: Codec
    entries: Mapping[int, Entry]  # by node, ascending
    past: Past

    @cached_property
    def ids(self) -> NDArray[np.intp]:
        return np.array(list(self.entries))

    @cached_property
    def encoded(self) -> list[Encoded]:
        return [entry.update for entry in self.entries.values()]

    @cached_property
    def products(self) -> Products:
        gram, cross, along = self._products
        count = len(self.entries)
        return Products(gram[:count, :count], cross[:count], along[:count])

    @property
    def on_course(self) -> Floats | None:
        """Each update's product with the course, and lastly the course's own."""
        return None if self.past.course is None else self._products.gram[-1]

    @cached_property
    def profiles(self) -> Floats:
        return input_profiles(self.codec, self.encoded)

    @cached_property
    def testimony(self) -> Testimony:
        reports = {node: entry.report for node, entry in self.entries.items()}
        nodes = len(self.past.latest)
        return Testimony.of(reports, nodes, faulty_among(len(reports), (nodes - 1) // 3))

    @cached_property
    def _products(self) -> Products:
        latest, aggregate, course = self.past
        rows, previous = self.encoded, [latest[node] for node in self.entries]
        if course is not None:
            rows, previous = [*rows, course], [*previous, None]
        return inner_products(self.codec, rows, previous, aggregate)


def faulty_among(count: int, faulty: int) -> int:
    """Fewer than F once some are excluded, as they can then no longer be half."""
    return min(faulty, (count - 1) // 2)


class Guest(NamedTuple):
    """What became of a node's last update, which has waited a round."""

    added: Part
    weight: float  # the length of that, in lengths of the update
    counted: float  # how much of that update has entered the model, where 1 is a member's share
    reasons: int


class Verdict(NamedTuple):
    weights: Floats  # of each update
    trust: Floats  # of every node
    reasons: NDArray[np.int_]  # for each update
    guests: Mapping[int, Guest] = {}
    steer: float = 0.0  # this round's share in the course. At 0, none is kept


@dataclass(frozen=True)
class Rule(ABC):
    """Weighs a round's updates. A subclass's further fields are its `trust.*` settings."""

    nodes: int
    faulty: int
    sizes: tuple[float, ...] = field(default=(), kw_only=True)  # the `weights` setting
    hears_witnesses: ClassVar[bool] = False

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

    def waiting(self, state: RuleState) -> dict[int, Part]:
        """The parts that the next round's witnesses are to try, by guest."""
        return {}

    def f_among(self, updates: Updates) -> int:
        return faulty_among(len(updates.ids), self.faulty)

    def sizes_of(self, updates: Updates) -> Floats:
        return np.array(self.sizes)[updates.ids] if self.sizes else np.ones(len(updates.ids))
