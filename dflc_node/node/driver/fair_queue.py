"""Trust-ordered buffers: the order in which a node does its waiting work (T-ACS).

This is self-clocked weighted fair queueing with one buffer per proposer. An item is due when its
buffer, served in proportion to the proposer's weight, would have finished it. Weights have a
floor, so higher trust goes first and nobody starves. Order never affects safety.
"""

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Generic, TypeVar

from dflc_node.wire.quorums import MAX_NODES

T = TypeVar("T")

FLOOR = 0.1


class FairQueue(Generic[T]):
    def __init__(self, ordering: str) -> None:
        self._by_trust = ordering == "trust"
        self._weights = [1.0] * MAX_NODES
        self._last_due = [0.0] * MAX_NODES
        self._clock = 0.0
        self._arrivals = 0
        self._heap: list[tuple[float, int, int, T]] = []
        self.held = [0] * MAX_NODES  # items per sender, which the caller holds to a budget

    def __len__(self) -> int:
        return len(self._heap)

    def rank(self, trust: Sequence[float], presence: Sequence[float]) -> None:
        self._weights[: len(trust)] = [
            max(t * p, FLOOR) for t, p in zip(trust, presence, strict=True)
        ]

    def push(self, proposer: int, sender: int, cost: float, item: T) -> None:
        due = 0.0
        if self._by_trust:
            due = max(self._clock, self._last_due[proposer]) + cost / self._weights[proposer]
            self._last_due[proposer] = due
        self._arrivals += 1
        self.held[sender] += 1
        heappush(self._heap, (due, self._arrivals, sender, item))

    def pop(self) -> T:
        self._clock, _, sender, item = heappop(self._heap)
        self.held[sender] -= 1
        return item
