"""What a replica finds on disk when it starts."""

from typing import NamedTuple, TypeAlias

from dflc_node.consensus.step import Standing
from dflc_node.ledger.state import State
from dflc_node.wire.messages import BulkMessage, Certificate, Estimate, Vote

Item: TypeAlias = Vote | Estimate | BulkMessage


class Stored(NamedTuple):
    """What a starting node goes on from."""

    states: list[State]  # from the parent of the oldest live round on
    certificate: Certificate | None
    journal: dict[int, list[Item]]
    standing: Standing
    damaged: bool = False  # the journal is known to lack something
    recover: bool = False  # the operator says that the home is from a backup


def live_rounds(height: int, final: int, first: int = 0) -> range:
    """The rounds in which a node with this ledger may have voted, and may still be needed."""
    return range(max(min(height, final + 1), first + 1), height + 2)
