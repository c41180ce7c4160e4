"""Adaptive waiting: when to propose, when to stop training, and when to give up on the rest.

All times are passed in. None of this affects safety; it only trades speed for inclusion.
"""

import math
from collections.abc import Iterable

from dflc_node.ledger.settings import Agreed

GONE = 1.0  # seconds after which a disconnected peer gets no grace
AIM = 0.8  # the share of the grace that a slow node dares to use


class Deadlines:
    def __init__(self, settings: Agreed, me: int, now: float) -> None:
        self._policy = settings.waiting
        self._grace = settings.grace
        self._weights, self._me = settings.weights, me
        self._started = now
        self._first_round = True  # of this process
        self._joined = {me: now}  # when each node was first seen
        self._left: dict[int, float] = {}
        self.last_join = now
        self.began = now  # when the last round ended
        self._agreed = 0.0
        self.estimate = 0.0  # how long this node needs for a proposal
        self.quorum_at: float | None = None

    def begin(self, now: float, delay_ms: int, *, first: bool = False) -> None:
        self.began, self._agreed, self.quorum_at = now, delay_ms / 1000, None
        self._first_round = first

    def connected(self, peer: int, now: float) -> None:
        self._left.pop(peer, None)
        self._joined.setdefault(peer, now)
        self.last_join = now

    def disconnected(self, peer: int, now: float) -> None:
        self._left[peer] = now

    @property
    def delay(self) -> float:
        """D. Before any is agreed, what the quorum or this node has just needed."""
        if self._agreed or self.quorum_at is None:
            return self._agreed
        joins = [at for at in self._joined.values() if at <= self.quorum_at]
        return max(self.quorum_at - max(self.began, *joins), self.estimate)

    @property
    def grace(self) -> float:
        if self._policy == "none":
            return 0.0
        return min(max(self._grace.factor * self.delay, self._grace.floor), self._grace.cap)

    @property
    def propose_at(self) -> float:
        return self.began + self._agreed if self._policy == "synchronized" else -math.inf

    def close_at(self, missing: Iterable[int]) -> float:
        """When to vote against the proposals that are still missing."""
        if self.quorum_at is None:
            return math.inf
        ends = {node: self._patience(node, self.quorum_at) for node in missing}
        if self.indispensable(ends.keys() & self._joined.keys() - self._left.keys()):
            return self.give_up_at
        return max(ends.values(), default=-math.inf)

    def indispensable(self, nodes: Iterable[int]) -> bool:
        """Whether they hold over a third of the agreed weight, which liars are assumed not to."""
        if not self._weights or self._policy == "none":
            return False
        return 3 * math.fsum(self._weights[node] for node in nodes) > math.fsum(self._weights)

    @property
    def waited_for(self) -> bool:
        """Whether rounds wait for this node, however slow it is."""
        return self.indispensable([self._me])

    @property
    def expected_end(self) -> float:
        """When this round will stop waiting for this node."""
        if self.waited_for:
            return self.began + self._grace.cap
        return (self.quorum_at or self.began + self._agreed) + self.grace

    @property
    def give_up_at(self) -> float:
        """When to close a round although the model cannot move without what is missing."""
        return math.inf if self.quorum_at is None else self.quorum_at + self._grace.cap

    def deadline(self, margin: float) -> float:
        """When to stop training, if it takes `margin` from then until the proposal commits."""
        if self.waited_for:
            return self.give_up_at - margin
        if self.quorum_at is not None:
            return self.quorum_at + AIM * self.grace - margin
        # A node that is known to be much slower cannot afford to wait for that signal.
        if self._agreed and self.estimate > self._agreed + self.grace:
            return self.began + self._agreed + AIM * self.grace - margin
        return math.inf

    def _patience(self, node: int, quorum_at: float) -> float:
        if node not in self._joined:
            return self._started + self._grace.join if self._first_round else -math.inf
        until = quorum_at + self.grace
        if self._first_round:
            until = max(until, self._joined[node] + self.delay + self.grace)
        return min(until, self._left.get(node, math.inf) + GONE)
