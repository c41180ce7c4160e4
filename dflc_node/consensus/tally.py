"""Counting distinct senders."""

from collections.abc import Hashable
from typing import Generic, TypeVar

V = TypeVar("V", bound=Hashable)


class Tally(Generic[V]):
    """One slot per sender. Its first value wins, and repeats are harmless."""

    __slots__ = ("counts", "values")

    def __init__(self) -> None:
        self.values: dict[int, V] = {}
        self.counts: dict[V, int] = {}

    def add(self, sender: int, value: V) -> bool:
        """False if the sender has already given another value."""
        if sender in self.values:
            return self.values[sender] == value
        self.values[sender] = value
        self.counts[value] = self.counts.get(value, 0) + 1
        return True

    def count(self, value: V) -> int:
        return self.counts.get(value, 0)

    def senders(self, value: V) -> list[int]:
        return [sender for sender, given in self.values.items() if given == value]
