"""What a replica finds on disk when it starts."""

from typing import NamedTuple, TypeAlias

from dflc_node.errors import DflcError
from dflc_node.ledger.state import State
from dflc_node.wire.messages import Certificate, Estimate, Parcel, Vote
from dflc_node.wire.quorums import Quorums

Item: TypeAlias = Vote | Estimate | Parcel


class Stored(NamedTuple):
    """What a starting node goes on from."""

    states: list[State]  # the last few, oldest first
    certificate: Certificate | None
    journal: dict[int, list[Item]]
    observing: int | None  # see journal.observing


def live_rounds(height: int, final: int) -> range:
    """The rounds in which a node with this ledger may have voted, and may still be needed."""
    return range(max(min(height, final + 1), 1), height + 2)


def check_can_recover(quorums: Quorums, cause: object) -> None:
    """A recovering node counts as one of the F."""
    if quorums.faulty == 0:
        raise DflcError(
            f"{cause}, and a cluster of fewer than 4 nodes cannot spare one to recover; "
            "form a new one from an intact home with `dflc init DIR --nodes N --from HOME`"
        )
