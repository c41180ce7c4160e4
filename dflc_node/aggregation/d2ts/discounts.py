"""The tests that lower an update's weight in this round, and leave its node's trust alone."""

from dataclasses import dataclass

import numpy as np

from dflc_node.aggregation.d2ts.evidence import Evidence
from dflc_node.aggregation.d2ts.limits import bottom, median, ramp, ratio, top, within
from dflc_node.aggregation.d2ts.screen import Screen
from dflc_node.aggregation.exact import Floats, row_sums, squared_distances
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import RuleState

TRIGGER = 0.46  # the report above which a node is taken to teach a backdoor


@dataclass(frozen=True)
class Persistent(Screen):
    """Against a small push that is the same in each round, while honest updates only jitter."""

    rate: float  # a round's share in the moving average
    reason = Reason.PERSISTENT

    def start(self, nodes: int) -> RuleState:
        """`lean` is the cosine of each node's last update with the core's step."""
        each = {name: np.zeros(nodes) for name in ("habit", "lean")}
        return each | {"stride": np.zeros(1)}

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        ids, norms, habit = seen.ids, seen.lengths.norms, state["habit"]
        common = ratio(seen.along, norms * state["stride"]) * state["lean"][ids]
        habit[ids] += self.rate * (seen.repeats - common - habit[ids])
        fresh = within(max(0.15, 2.0 * top(habit[ids], seen.f)), habit[ids])
        return fresh * fresh

    def learn(self, state: RuleState, seen: Evidence, pulls: Floats, stride: float) -> None:
        state["stride"][0] = stride
        state["lean"][seen.ids] = ratio(pulls, seen.lengths.norms * stride)


@dataclass(frozen=True)
class Long(Screen):
    """Against a long update. Clipped, it would be all poison, so it loses its weight too."""

    slack: float  # the length, in honest ones, to which updates are clipped
    reason = Reason.CLIPPED

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        return ramp(ratio(seen.lengths.norms, seen.lengths.longest), self.slack, self.slack + 0.9)


class Short(Screen):
    """Against an update that is next to nothing, which would water the others down."""

    reason = Reason.SHORT

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        norms, shortest = 1.3 * seen.lengths.norms, seen.lengths.shortest
        return np.divide(norms, shortest, out=np.ones(len(norms)), where=norms < shortest)


class Trigger(Screen):
    """Against a backdoor among sites that all differ, where only the witnesses can see it."""

    reason = Reason.TRIGGER

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        return untriggered(seen.triggers, seen.triggers, seen.f)


def untriggered(reports: Floats, usual: Floats, f: int) -> Floats:
    """Where every update sits on a few inputs, as frequent words make it, none stands out."""
    limit = max(TRIGGER, 1.5 * bottom(usual, f))
    return ramp(reports, limit, 1.2 * limit)


class Copies(Screen):
    """Against colluders who send the same, or copy an honest site: they share one weight."""

    reason = Reason.COPIES

    def score(self, state: RuleState, seen: Evidence) -> Floats:
        if not seen.f:
            return np.ones(len(seen.ids))
        distances = squared_distances(seen.cosines)
        usual = 0.8 * median(np.sort(distances, axis=1)[:, 1])  # to a node's nearest neighbour
        likeness = ramp(distances, 0.0, usual) if usual > 1e-6 else np.eye(len(distances))
        return 1.0 / row_sums(likeness)
