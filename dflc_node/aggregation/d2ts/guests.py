"""The guests: an unusual site may add to the model, but may not undo it.

As far as the core withholds weight from a node, that node is a guest. Its update loses whatever
opposes the *course*, the moving average of the core's steps, and waits a round as its *part*.
Every node tries the part on its own data, and it is added as far as all but f of these witnesses
accept it.
"""

from math import fsum, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.d2ts.core import LOW
from dflc_node.aggregation.d2ts.discounts import untriggered
from dflc_node.aggregation.d2ts.evidence import Lengths
from dflc_node.aggregation.d2ts.limits import ramp, ratio, top
from dflc_node.aggregation.exact import Floats, row_sums
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import Guest, Part, RuleState, Updates

EDGE = 0.9  # the share of the usual say below which a node starts to be a guest
WELCOME = 3.0, 0.4  # a guest's weight in members' weights, once its update loses this much length
STEADY = 0.3, 0.2  # a round's share in how much a node's updates repeat, and a cosine that will do
REACH = 1.0, 8.0  # a part's length in honest updates: at first, and after it has kept helping
GROW, SHRINK = 1.7, 1.3  # of the reach, in a round in which the part helps or does not
RETRY = 0.02, 1.5  # of a part that was cut: the least share that is tried next, and its growth
UNDO = 0.2  # the share of the course that the guests may cancel, to keep what only they teach
REVERSED = 0.8, 0.9  # the cosines against the course between which a part has nothing left to add
RUNAWAY = 0.1  # the cosine at which a node that runs with the model is wholly barred
STEER = 0.25  # a round's share in the course. At 0.1, an attacker who keeps turning outruns it
MEMORY = 0.1  # a round's share in the moving average of `runaway`
LINGER = 10  # rounds without a guest, after which the course is dropped

_BY_NODE = (
    "square",  # of its last update's length
    "pull",  # that update's product with the core's step; infinite if it was in no such round
    "rounds",  # that it has been in
    "runaway",  # the moving average of the cosine in `_keeps_still`
    "steady",  # that of the cosine of its update with its last one
    "reach",
    "scale",  # the share of its part that is worth trying
    "own",  # its waiting part is this times its last update,
    "course",  # and this times the course
    "kept",  # the share of its length that is left once the course is added
    "share",  # its share of the guests' budget; 0 if it has no waiting part
    "held",  # the weight that the update had in the core
    "due",  # the weight that it would have had under the mean
)
_SINGLE = (
    "crowd",  # how much of the guests' budget is claimed
    "stride",  # the length of the core's last step
    "steered",  # rounds in the course
    "left",  # rounds for which the course will still be kept
)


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
        state = {name: np.zeros(nodes) for name in _BY_NODE}
        return state | {name: np.zeros(1) for name in _SINGLE} | {"scale": np.ones(nodes)}

    def __init__(self, state: RuleState) -> None:
        self._state = state

    def waiting(self) -> dict[int, Part]:
        """A part that is longer than an honest update has to do less harm, in proportion."""
        own, course, reach = (self._state[name].tolist() for name in ("own", "course", "reach"))
        return {
            node: Part(own[node], course[node], 1 / max(reach[node], 1.0))
            for node in np.flatnonzero(self._state["share"]).tolist()
        }

    def settle(self, updates: Updates, f: int) -> Hearing:
        """Decide how much of each waiting part to add."""
        state, (accepted, passed, helps, triggers) = self._state, updates.testimony
        bars = {
            Reason.RUNAWAY: self._keeps_still(updates, f),
            Reason.TRIGGER: untriggered(triggers, triggers[updates.ids], f),
        }
        admitted = np.minimum(*bars.values())
        taken, settled = state["share"] * admitted * accepted, {}
        scale = state["scale"].copy()
        granted = scale * passed
        for node, part in self.waiting().items():
            if updates.past.latest[node] is None:  # it has been excluded since
                taken[node] = 0.0
                continue
            added = part.times(float(taken[node]))
            weight = added.own * float(state["kept"][node])
            counted = min(float((state["held"][node] + weight) / state["due"][node]), 1.0)
            harms = granted[node] <= LOW and counted < EDGE
            settled[node] = Guest(added, weight, counted, Reason.HARMS * bool(harms))
            # The loss is not linear in a part, so the next is tried near the size that passed.
            state["scale"][node] = min(max(RETRY[1] * granted[node], RETRY[0]), 1.0)
            state["reach"][node] *= GROW if helps[node] else min(passed[node], 1 / SHRINK)
        room = max(1.0 - fsum(taken * scale * state["due"]) * float(state["crowd"][0]), 0.05)
        barred = sum(reason * (score < 0.5) for reason, score in bars.items())
        return Hearing(settled, room, admitted, np.asarray(barred))

    def invite(self, updates: Updates, standing: Standing, admitted: Floats) -> float:
        """Make the next round's parts, and return this round's share in the course.

        All guests share one budget. Each part is as if every guest had sent that update.
        """
        state, ids, (weights, say, lengths, sizes) = self._state, updates.ids, standing
        gram, cross, _ = updates.products
        repeat = ratio(cross, lengths.norms * np.sqrt(state["square"][ids])).clip(-1.0, 1.0)
        state["steady"][ids] += STEADY[0] * (repeat - state["steady"][ids])
        pulls = row_sums(gram * weights)  # of each update with the core's step
        square = max(fsum(pulls * weights), 0.0)
        state["square"][ids], state["pull"][:] = gram.diagonal(), np.inf
        state["pull"][ids], state["stride"][0] = pulls, sqrt(square)

        claims = ramp(say, 0.0, EDGE) * admitted[ids] * (lengths.norms > 0) * (lengths.longest > 0)
        due, steer = sizes / fsum(sizes), self._steer(wanted=claims.any())
        against, course = _against(updates, weights, pulls, square, steer)
        lost = ratio(against * course, lengths.norms)  # the share of its length that opposes
        welcome = 1.0 + (WELCOME[0] - 1.0) * np.minimum(lost / WELCOME[1], 1.0)
        # Noise does no harm that a witness could see, until it has added up over many rounds.
        allowed = np.maximum(np.minimum(state["steady"][ids] / STEADY[1], 1.0), due)
        length = ratio(lengths.norms, lengths.longest)
        wanted = np.minimum(welcome * due, 1.0) * length
        claims = claims * ramp(lost, *REVERSED)
        crowd = fsum(claims)
        reach = np.minimum(state["reach"][ids].clip(*REACH) * allowed, wanted) * (claims > 0)
        own = ratio(min(crowd, 1.0) * state["scale"][ids] * reach, length)

        state["share"][:], state["crowd"][0] = 0.0, min(crowd, 1.0)
        state["share"][ids], state["reach"][ids] = claims / (crowd or 1.0), reach
        back = np.maximum(own * against - UNDO * min(crowd, 1.0), 0.0)
        removed = ratio(back * course, own * lengths.norms)
        state["own"][ids], state["course"][ids] = own, back
        state["kept"][ids] = np.sqrt(np.maximum(1.0 - removed * (2.0 * lost - removed), 0.0))
        state["held"][ids], state["due"][ids] = weights, due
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

    def _steer(self, *, wanted: bool | np.bool_) -> float:
        """The course costs a pass over the model, so it is kept only while there are guests."""
        steered, left = self._state["steered"], self._state["left"]
        left[0] = LINGER if wanted else max(left[0] - 1, 0)
        steered[0] = steered[0] + 1 if left[0] else 0
        return max(STEER, 1 / float(steered[0])) if left[0] else 0.0


def _against(
    updates: Updates, weights: Floats, pulls: Floats, square: float, steer: float
) -> tuple[Floats, float]:
    """How many times each update would cancel the new course, if at all, and the course's length.

    That course is `steer` times the core's step, whose squared length is `square`, and the rest
    is the old one.
    """
    along, square = steer * pulls, steer * steer * square
    if (old := updates.on_course) is not None:
        kept = 1.0 - steer
        along = along + kept * old[:-1]
        square += kept * (2.0 * steer * fsum(weights * old[:-1]) + kept * old[-1])
    return np.maximum(ratio(-along, np.full(len(along), square)), 0.0), sqrt(max(square, 0.0))
