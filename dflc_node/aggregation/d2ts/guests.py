"""The guests: an unusual site may add to the model, but may not undo it.

As far as the core withholds weight from a node, that node is a guest. Its update loses whatever
opposes the core, and waits a round as its *part*. Every node tries the part on its own data, and
it is added as far as all but f of these witnesses accept it.
"""

from math import fsum, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.d2ts.discounts import untriggered
from dflc_node.aggregation.d2ts.evidence import Lengths
from dflc_node.aggregation.d2ts.limits import ramp, ratio, top
from dflc_node.aggregation.exact import Floats, row_sums
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Guest, Part, RuleState, Updates

EDGE = 0.9  # the share of the usual say below which a node starts to be a guest
WELCOME = 1.5  # all guests' weight, in members' weights, to make up for what their updates lose
TOLERANCE = 0.15  # the share of its loss that a witness gives up for the guests in a round
REACH = 1.0, 8.0  # a part's length in honest updates: at first, and after it has kept helping
GROW, SHRINK = 1.7, 1.3  # of the reach, in a round in which the part helps or does not
RUNAWAY = 0.1  # the cosine at which a node that runs with the model is wholly barred
MEMORY = 0.1  # a round's share in the moving averages
LINGER = 10  # rounds without a guest, after which the course is dropped


class Standing(NamedTuple):
    """What the core has made of each of a round's updates."""

    weights: Floats
    say: Floats  # as a share of the usual one
    lengths: Lengths
    sizes: Floats


class Hearing(NamedTuple):
    settled: dict[int, Guest]
    room: float  # the weight that the guests leave to the core
    admitted: Floats  # for every node, how far it may be a guest
    barred: NDArray[np.int_]  # and why not


class Guests:
    """The guests' part of the rule's state. It changes that in place."""

    @staticmethod
    def start(nodes: int) -> RuleState:
        names = ("rounds", "square", "pull", "runaway", "reach", "share", "held", "due")
        return {name: np.zeros(nodes) for name in names} | {
            "parts": np.zeros((nodes, 3)),
            "crowd": np.zeros(1),  # how much of the guests' budget is claimed
            "stride": np.zeros(1),  # the length of the core's last step
            "steered": np.zeros(1),  # rounds in the course
            "left": np.zeros(1),  # rounds for which it will still be kept
        }

    def __init__(self, state: RuleState) -> None:
        self._state = state

    def waiting(self) -> dict[int, Part]:
        """A part that is longer than an honest update has to do less harm, in proportion."""
        parts, reach = self._state["parts"], self._state["reach"]
        return {
            node: Part._make([*parts[node].tolist(), TOLERANCE / max(float(reach[node]), 1.0)])
            for node in np.flatnonzero(self._state["share"]).tolist()
        }

    def settle(self, updates: Updates, f: int) -> Hearing:
        """Decide how much of each waiting part to add."""
        state, (accepted, helps, triggers) = self._state, updates.testimony
        bars = {
            Reason.RUNAWAY: self._keeps_still(updates, f),
            Reason.TRIGGER: untriggered(triggers, triggers, f),
        }
        admitted = np.minimum(*bars.values())
        taken, settled = state["share"] * admitted * accepted, {}
        for node, part in self.waiting().items():
            if updates.past.latest[node] is None:  # it has been excluded since
                taken[node] = 0.0
                continue
            added = part.times(float(taken[node]))
            counted = min(float((state["held"][node] + added.own) / state["due"][node]), 1.0)
            settled[node] = Guest(added, counted, Reason.HARMS * bool(accepted[node] < 1))
            state["reach"][node] *= GROW if helps[node] else min(accepted[node], 1 / SHRINK)
        room = max(1.0 - fsum(taken * state["due"]) * float(state["crowd"][0]), 0.05)
        barred = sum(reason * (score < 0.5) for reason, score in bars.items())
        return Hearing(settled, room, admitted, np.asarray(barred))

    def invite(self, updates: Updates, standing: Standing, admitted: Floats) -> float:
        """Make the next round's parts, and return this round's share in the course.

        All guests share one budget. Each part is as if every guest had sent that update.
        """
        state, ids, (weights, say, lengths, sizes) = self._state, updates.ids, standing
        self._remember(updates, standing)
        claims = ramp(say, 0.0, EDGE) * admitted[ids] * (lengths.norms > 0) * (lengths.longest > 0)
        crowd, due, reach = fsum(claims), sizes / fsum(sizes), state["reach"][ids].clip(*REACH)
        steer = self._steer(wanted=crowd > 0)
        state["share"][:] = state["parts"][:] = state["reach"][ids] = 0.0
        state["crowd"][0] = min(crowd, 1.0)
        for k in np.flatnonzero(claims).tolist():
            node, length = ids[k], lengths.norms[k] / lengths.longest[k]
            state["reach"][node] = min(reach[k], min(WELCOME * due[k], 1.0) * length)
            own = min(crowd, 1.0) * state["reach"][node] / length
            state["parts"][node] = own * _unopposed(updates, weights, steer, k)
            state["share"][node] = claims[k] / crowd
            state["held"][node], state["due"][node] = weights[k], due[k]
        return steer

    def _keeps_still(self, updates: Updates, f: int) -> Floats:
        """Below 1 for a node whose update keeps turning the way that the model has just gone.

        No minimiser of a loss does that, and gradient ascent does.
        """
        state, ids, (gram, cross, along) = self._state, updates.ids, updates.products
        turn = np.sqrt(np.maximum(gram.diagonal() - 2.0 * cross + state["square"][ids], 0.0))
        known = state["pull"][ids] < np.inf  # it was in the last round too
        further = along - np.where(known, state["pull"][ids], along)
        cosine = ratio(further, turn * state["stride"]).clip(-1.0, 1.0)
        state["rounds"][ids] += 1
        rate = np.maximum(MEMORY, 1.0 / state["rounds"][ids]) * known
        state["runaway"][ids] += rate * (cosine - state["runaway"][ids])
        usual = max(top(state["runaway"][state["rounds"] > 0], f), 0.0)
        return ramp(state["runaway"], usual, usual + RUNAWAY)

    def _remember(self, updates: Updates, standing: Standing) -> None:
        """What `_keeps_still` will compare the next updates with."""
        state, ids, gram = self._state, updates.ids, updates.products.gram
        pulls = row_sums(gram * standing.weights)
        state["square"][ids], state["pull"][:] = gram.diagonal(), np.inf
        state["pull"][ids] = pulls
        state["stride"][0] = sqrt(max(fsum(pulls * standing.weights), 0.0))

    def _steer(self, *, wanted: bool) -> float:
        """The course costs a pass over the model, so it is kept only while there are guests."""
        steered, left = self._state["steered"], self._state["left"]
        left[0] = LINGER if wanted else max(left[0] - 1, 0)
        steered[0] = steered[0] + 1 if left[0] else 0
        return max(MEMORY, 1 / float(steered[0])) if left[0] else 0.0


def _unopposed(updates: Updates, weights: Floats, steer: float, k: int) -> Floats:
    """Update k without what opposes the new course, and then the core's step.

    It is given as multiples of the update, of that step and of the course.
    """
    count, on_course = len(weights), updates.on_course
    gram = np.zeros((count + 1, count + 1))  # of the updates and the old course
    gram[:count, :count] = updates.products.gram
    if on_course is not None:
        gram[-1] = gram[:, -1] = on_course
    vectors = np.zeros((3, count + 1))
    vectors[0, k], vectors[1, :-1], vectors[2] = 1.0, weights, [*steer * weights, 1.0 - steer]
    products = np.array([row_sums(vectors * row_sums(gram * vector)) for vector in vectors])
    part = np.array([1.0, 0.0, 0.0])
    for guarded in (2, 1):
        against, square = fsum(part * products[guarded]), products[guarded, guarded]
        if against < 0 < square:
            part[guarded] -= against / square
    return part
