"""Counting distinct senders."""

from collections.abc import Hashable, Set
from typing import Generic, TypeAlias, TypeVar

V = TypeVar("V", bound=Hashable)
Senders: TypeAlias = Set[int]
"""All who sent one and the same message. A round has N * N votes, but only a few N different."""


class Tally(Generic[V]):
    """One slot per sender. Its first value wins, and repeats are harmless."""

    __slots__ = ("backers", "voters")

    def __init__(self) -> None:
        self.voters: set[int] = set()
        self.backers: dict[V, set[int]] = {}

    def add(self, senders: Senders, value: V) -> Senders:
        """Return those who had already given another value."""
        if fresh := senders - self.voters:
            self.voters |= fresh
            self.backers.setdefault(value, set()).update(fresh)
        return senders - self.backers[value] if value in self.backers else senders

    def count(self, value: V) -> int:
        return len(self.backers.get(value, ()))
