"""The tests of where an update points. Failing one costs trust, which takes rounds to regain."""

from dataclasses import dataclass

import numpy as np

from dflc_node.aggregation.d2ts.evidence import Evidence
from dflc_node.aggregation.d2ts.limits import bottom, ratio, top, within
from dflc_node.aggregation.d2ts.screen import Screen
from dflc_node.aggregation.exact import Floats, ordered_sums
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import RuleState


class Apart(Screen):
    """Against an update that has little to do with those of a majority, as flipped labels give."""

    reason = Reason.OPPOSES

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        distance = 1.0 - seen.accord
        limit = max(1.5 * top(distance, seen.f), 0.3)  # so that no tight clique shuts the rest out
        return within(limit, distance)[seen.here]


class Faint(Screen):
    """Against a reversed update in noise such as Adam's, where all cosines are near 0."""

    reason = Reason.FAINT

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        common = bottom(seen.accord, seen.f)
        if common <= 0.1:  # the majority does not agree either
            return np.ones(len(seen.ids))
        return within(max(0.8 * common, 0.2), common - seen.accord)[seen.here]


class Sudden(Screen):
    """Against a node that earns trust and spends it in bursts, which an average would hide."""

    reason = Reason.SUDDEN

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        against = -np.sort(seen.cosines, axis=1)[:, seen.f]
        return within(max(0.2, 2.5 * top(against, seen.f)), against)


@dataclass(frozen=True)
class Solitary(Screen):
    """Against a backdoor, which teaches the model to read inputs that the others leave alone."""

    allowed: float  # the share of an update that may lie on such inputs
    reason = Reason.SOLITARY

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        profiles = seen.profiles
        shapes = ratio(profiles, np.sqrt(ordered_sums(profiles * profiles))[:, None])
        beyond = np.maximum(shapes - 2.0 * np.sort(shapes, axis=0)[-1 - seen.f], 0.0)
        solitary = ordered_sums(beyond * beyond)
        chance = 5.0 / max(profiles.shape[1], 1)  # among few inputs, honest nodes stand out too
        return within(max(self.allowed, chance, 3.0 * top(solitary, seen.f)), solitary)


class Temporal(Screen):
    """Against a node that climbs its loss, as a sign flipper does among sites that all differ.

    After the model has moved, a node that minimises a loss pulls less that way.
    """

    reason = Reason.TEMPORAL

    def start(self, nodes: int) -> RuleState:
        return {"pull": np.full(nodes, np.inf)}  # infinite for a node that was not in the round

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        yields = seen.along < state["pull"][seen.ids]
        # If more nodes fail than can be lying, the test tells nothing.
        return np.asarray(yields | (np.count_nonzero(~yields) > seen.f), float)

    def learn(self, state: RuleState, seen: Evidence, pulls: Floats, stride: float) -> None:
        state["pull"][:] = np.inf
        state["pull"][seen.ids] = pulls
