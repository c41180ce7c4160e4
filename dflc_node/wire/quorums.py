"""The one home of every threshold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

MAX_NODES = 128


@dataclass(frozen=True, slots=True)
class Quorums:
    nodes: int  # N
    faulty: int  # F
    quorum: int  # N - F: the most that can be waited for. Two quorums share an honest node.
    one_honest: int  # F + 1
    honest_majority: int  # 2F + 1, of which F + 1 are honest
    fragments: int  # N - 2F: the honest part of a quorum, and so the erasure code's k

    @classmethod
    def of(cls, nodes: int) -> Self:
        f = (nodes - 1) // 3
        return cls(nodes, f, nodes - f, f + 1, 2 * f + 1, nodes - 2 * f)

    def updates_needed(self, excluded: int) -> int:
        """To move the model. Among fewer updates, Byzantine ones could be the majority."""
        return 2 * (self.faulty - excluded) + 1


def node_names(nodes: Iterable[int]) -> str:
    names = [f"node{node}" for node in sorted(nodes)]
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
