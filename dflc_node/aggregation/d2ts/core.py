"""The core: the updates that pass the tests, and enter the model in their own round."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.d2ts.directions import Temporal
from dflc_node.aggregation.d2ts.discounts import Copies
from dflc_node.aggregation.d2ts.evidence import Evidence
from dflc_node.aggregation.d2ts.limits import median, within
from dflc_node.aggregation.d2ts.screen import Screen
from dflc_node.aggregation.exact import Floats, row_sums
from dflc_node.aggregation.rule import RuleState

NONE, FULL = 0.5, 0.9  # the trust at which a node has no say, and its full say
LOW = 0.5  # the share of the usual say below which a node is told why
_LEAST = 1e-12  # of a say, so that their sum is never 0


class Seats(NamedTuple):
    """For each update that competed for the core."""

    weights: Floats
    say: Floats  # as a share of the usual one, whatever the node's size and presence
    reasons: NDArray[np.int_]


@dataclass(frozen=True)
class Core:
    directions: Sequence[Screen]
    discounts: Sequence[Screen]
    kappa: float
    slack: float

    def start(self, nodes: int) -> RuleState:
        """A test's `doubt` is how much each node has lately failed it by."""
        state = {"trust": np.ones(nodes)} | Evidence.start(nodes)
        state |= {f"{test.name}.doubt": np.zeros(nodes) for test in self.directions}
        for test in (*self.directions, *self.discounts):
            state |= {f"{test.name}.{name}": part for name, part in test.start(nodes).items()}
        return state

    def seat(self, state: RuleState, seen: Evidence, sizes: Floats, room: float) -> Seats:
        """Share out the weight `room`."""
        tests = (*self.directions, *self.discounts)
        states = {test: own(state, test.name) for test in tests}
        scores = {test: test.score(states[test], seen) for test in tests}

        say, shared = self._merit(state["trust"], seen, scores), np.ones(len(seen.ids))
        for test in self.discounts:
            # Nothing is withheld from updates that share a weight, so they become no guests.
            (shared if isinstance(test, Copies) else say)[:] *= scores[test]
        say = np.maximum(say, _LEAST)
        # Attackers are never late, so being in every subset must not earn more weight.
        shares = say * shared * sizes / np.maximum(seen.presence, seen.presence.max() / 2)
        clipping = within(self.slack * seen.lengths.longest, seen.lengths.norms)
        weights = shares / fsum(shares) * clipping * room

        pulls = row_sums(seen.gram * weights)
        stride = sqrt(max(fsum(pulls * weights), 0.0))
        for test in tests:
            test.learn(states[test], seen, pulls, stride)
        say = say * clipping / max(median(say * clipping), _LEAST)
        reasons = self._blame(states, seen, scores) * (say * shared <= LOW)
        return Seats(weights, say, reasons)

    def _merit(self, trust: Floats, seen: Evidence, scores: dict[Screen, Floats]) -> Floats:
        """Move trust towards the worst score. Honest nodes fail `Temporal` too now and then, so
        that one acts through trust alone. The others also act at once.
        """
        worst, at_once = np.ones((2, len(seen.ids)))
        for test in self.directions:
            worst = np.minimum(worst, scores[test])
            if not isinstance(test, Temporal):
                at_once = np.minimum(at_once, scores[test])
        trust[seen.ids] += self.kappa * (worst - trust[seen.ids])
        merit = ((np.minimum(trust[seen.ids], at_once) - NONE) / (FULL - NONE)).clip(1e-6, 1.0)
        return np.asarray(merit * merit)

    def _blame(
        self, states: dict[Screen, RuleState], seen: Evidence, scores: dict[Screen, Floats]
    ) -> NDArray[np.int_]:
        """The tests that each node has done worst in, lately or now."""
        doubts = {test: 1.0 - score for test, score in scores.items()}
        for test in self.directions:
            lately = states[test]["doubt"]
            lately[seen.ids] += self.kappa * (doubts[test] - lately[seen.ids])
            doubts[test] = np.maximum(doubts[test], lately[seen.ids])
        table = np.array(list(doubts.values()))
        flags = np.array([test.reason for test in doubts])[:, None]
        blamed: NDArray[np.int_] = np.bitwise_or.reduce(flags * (table > table.max(axis=0) / 3))
        return blamed


def own(state: RuleState, name: str) -> RuleState:
    """The parts of the state that belong to one test, by their short names."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): part for key, part in state.items() if key.startswith(prefix)}
