"""What happens in a node, for its other parts to act on or to watch.

The replica's own events, such as `Entered`, `QuorumIn` and `Decided`, are in `consensus/step.py`,
and are published here too. A handler runs on the event loop, and must not wait.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from dflc_node.consensus.step import Standing
from dflc_node.ledger.state import Snapshot, State
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import Certificate, Fetch

E = TypeVar("E")


class Events:
    """Hands each event to those who have asked for its kind, in the order in which they asked."""

    def __init__(self) -> None:
        self._handlers = defaultdict[type, list[Callable[[Any], object]]](list)

    def on(self, kind: type[E], handler: Callable[[E], object]) -> None:
        self._handlers[kind].append(handler)

    def publish(self, event: object) -> None:
        for handler in self._handlers.get(type(event), ()):
            handler(event)


# From the driver


class Connected(NamedTuple):
    peer: int


class Disconnected(NamedTuple):
    peer: int


class Proposed(NamedTuple):
    round: int


class Advanced(NamedTuple):
    """The replica has a new state, or its first, and the next round is to be trained from it."""

    snapshot: Snapshot
    cause: str  # "started", "computed" or "fetched"
    since: float  # when the round was decided, or else now


class Stored(NamedTuple):
    """These states are on disk."""

    states: list[State]


class Final(NamedTuple):
    """A round's certificate is on disk."""

    state: State
    certificate: Certificate


class Stood(NamedTuple):
    """What the node knows about its own journal has changed, and is on disk."""

    standing: Standing


class Synced(NamedTuple):
    seconds: float  # that one commit took


class Faulted(NamedTuple):
    peer: int
    fault: Fault
    detail: str = ""


class Counted(NamedTuple):
    name: str  # "epoch", "coin", "repair" or "catch-up"


class Requested(NamedTuple):
    """A peer that is catching up wants something."""

    peer: int
    request: Fetch


class Settled(NamedTuple):
    """The driver has finished a turn, and anything about the replica may have changed."""


# From the daemon


class Finished(NamedTuple):
    """The home holds the last round. The node stays a little longer for its peers."""


class Recorded(NamedTuple):
    """This line is on its way to rounds.jsonl."""

    line: Mapping[str, object]


# From the trainer


class TaskReady(NamedTuple):
    device: str  # that it trains on
    public: Collection[str] | None = None  # the only metrics that may leave, if it trains privately


class Evaluated(NamedTuple):
    """One follows every `Advanced`."""

    round: int
    metrics: dict[str, float] | None  # None if the model was not measured


class Trained(NamedTuple):
    round: int
    seconds: float
    metrics: Mapping[str, float] = {}


class TrainingFailed(NamedTuple):
    round: int
    cause: str


class Delivered(NamedTuple):
    """This node's proposal has reached a quorum."""

    sent_at: float


class LeftOut(NamedTuple):
    """A round was decided without this node."""

    round: int
    cause: str
