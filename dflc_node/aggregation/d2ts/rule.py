"""D2TS, put together: which tests it runs, and which updates go to the core and to the guests."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.d2ts.core import LOW, Core, own
from dflc_node.aggregation.d2ts.directions import (
    Apart,
    Faint,
    Solitary,
    Sudden,
    Temporal,
)
from dflc_node.aggregation.d2ts.discounts import Copies, Long, Persistent, Short, Trigger
from dflc_node.aggregation.d2ts.evidence import Evidence, Lengths
from dflc_node.aggregation.d2ts.guests import Guests, Standing
from dflc_node.aggregation.exact import flushed
from dflc_node.aggregation.rule import Part, Rule, RuleState, Updates, Verdict


@dataclass(frozen=True)
class D2TS(Rule):
    kappa: float = 0.2  # the share of a round's score in trust
    memory: float = 0.1  # the share of a round's cosines in their average
    slack: float = 1.1  # the length, in honest ones, to which updates are clipped
    solitary: float = 0.025  # the share of an update that may lie where no others move
    guests: bool = True
    hears_witnesses = True

    @cached_property
    def core(self) -> Core:
        directions = Apart(), Faint(), Sudden(), Solitary(self.solitary), Temporal()
        discounts = Persistent(self.kappa), Long(self.slack), Short(), Trigger(), Copies()
        return Core(directions, discounts, self.kappa, self.slack)

    def start(self) -> RuleState:
        guests = {f"guests.{name}": part for name, part in Guests.start(self.nodes).items()}
        return self.core.start(self.nodes) | guests

    def weigh(self, state: RuleState, updates: Updates) -> Verdict:
        f, sizes, places = self.f_among(updates), self.sizes_of(updates), self._competing(updates)
        lengths = Lengths.of(np.sqrt(updates.products.gram.diagonal()), sizes, places, f)
        seen = Evidence(state, updates, places, lengths, f, self.memory)
        guests = Guests(own(state, "guests"))
        hearing = guests.settle(updates, f)
        seats = self.core.seat(state, seen, sizes[places], hearing.room)
        (weights, say), reasons = np.zeros((2, len(sizes))), np.zeros(len(sizes), int)
        weights[places], say[places], reasons[places] = seats
        steer = 0.0
        if self.guests:
            steer = guests.invite(updates, Standing(weights, say, lengths, sizes), hearing.admitted)
            reasons |= hearing.barred[updates.ids] * (say <= LOW)
        for part in state.values():
            part[:] = flushed(part)
        return Verdict(weights, state["trust"].copy(), reasons, hearing.settled, steer)

    def waiting(self, state: RuleState) -> dict[int, Part]:
        return Guests(own(state, "guests")).waiting()

    def _competing(self, updates: Updates) -> NDArray[np.intp]:
        """The places of the updates that may enter the core.

        A late one would fail tests for being late, and loosen their limits for attackers. So it is
        a guest, unless the rest are too few to judge each other.
        """
        fresh = np.flatnonzero([not entry.age for entry in updates.entries.values()])
        enough = self.guests and len(fresh) > 2 * self.f_among(updates)
        return fresh if enough else np.arange(len(updates.ids))
