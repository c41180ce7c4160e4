"""Why a node's weight is low."""

from collections.abc import Iterable
from enum import IntFlag


class Reason(IntFlag):
    """The values are stored in the ledger."""

    EXCLUDED = 1
    ABSENT = 2
    EMPTY = 4
    TOO_FEW = 8
    OPPOSES = 16
    TEMPORAL = 32
    SOLITARY = 64
    PERSISTENT = 128
    CLIPPED = 256
    SHORT = 512


_PHRASES = {
    "empty": "sent no change",
    "too_few": "too few updates to judge",
    "opposes": "opposes the rest",
    "temporal": "fails the temporal test",
    "solitary": "moves weights that no others move",
    "persistent": "strays the same way each round",
    "short": "moves much less than the rest",
}


def label(reason: Reason) -> str:
    """As in rounds.jsonl and the metrics."""
    return str(reason.name).lower()


def explain(labels: Iterable[str]) -> str:
    return ", ".join(_PHRASES.get(name, name) for name in labels)
