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
    FAINT = 1024
    SUDDEN = 2048
    TRIGGER = 4096
    COPIES = 8192
    LATE = 16384
    RUNAWAY = 32768
    HARMS = 65536


_PHRASES = {
    "empty": "sent no change",
    "too_few": "too few updates to judge",
    "opposes": "stands apart from the rest",
    "temporal": "fails the temporal test",
    "solitary": "moves weights that no others move",
    "persistent": "strays the same way each round",
    "short": "moves much less than the rest",
    "faint": "misses what the rest agree on",
    "sudden": "has turned against the rest",
    "trigger": "seems to teach a trigger",
    "copies": "sends what another sends",
    "late": "is late",
    "runaway": "runs away with the model",
    "harms": "raises the witnesses' loss",
}


def label(reason: Reason) -> str:
    """As in rounds.jsonl and the metrics."""
    return str(reason.name).lower()


def explain(labels: Iterable[str], counted: float | None = None) -> str:
    """`counted` is given for a guest."""
    guest = [] if counted is None else [f"a guest ({counted:.0%} counted)"]
    return ", ".join([*guest, *(_PHRASES.get(name, name) for name in labels)])
