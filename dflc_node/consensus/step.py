"""What the state machine asks of whoever drives it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import BulkMessage, Certificate, Estimate, Mark, Message, Record, Vote


class Job(NamedTuple):
    """Hashing or coding, too slow for the event loop. `work` touches no protocol state."""

    round: int
    proposer: int
    cost: int  # bytes
    work: Callable[[], Any]
    then: Callable[[Any], None]


class JournalEntry(NamedTuple):
    """A vote, or a bulk message that this node vouches for, to journal under its round."""

    round: int
    item: Vote | Estimate | BulkMessage


class Checkpoint(NamedTuple):
    """States to add to the ledger, oldest first, and the blobs that the last one names."""

    states: list[Any]
    blobs: dict[bytes, Blob]


class Retire(NamedTuple):
    """Rounds before `oldest_live` are dropped: their journal segments may go."""

    oldest_live: int


class PeerMarks(NamedTuple):
    """The peers' high-water marks, to journal with the votes that their messages have caused."""

    round: int
    marks: dict[int, Mark]


class Standing(NamedTuple):
    """What a node must remember about its own journal and its peers'. It replaces the last."""

    run: int = 0  # how often this node has started
    observing: int = 0  # it may have voted through this round and forgotten, so it must not again
    doubted: bool = False  # the journal may be out of date, and the peers have not yet settled that
    marks: Mapping[int, Mark] = {}  # the peers'


class Entered(Record, frozen=True):
    """A round has begun, and wants this node's proposal."""

    round: int


class Committed(Record, frozen=True):
    """This node's own broadcast has reached a quorum."""

    round: int


class QuorumIn(Record, frozen=True):
    """Q proposals have committed or been chosen. Call `close` after the rest's grace."""

    round: int


class Missing(Record, frozen=True):
    """A chosen payload has not arrived. Call `repair` unless it is about to."""

    round: int
    proposer: int


class Decided(Record, frozen=True):
    """The common subset, with every payload in it."""

    round: int
    payloads: dict[int, Blob]


Event = Entered | Committed | QuorumIn | Missing | Decided
Durable = JournalEntry | Checkpoint | Certificate | Retire | PeerMarks | Standing


@dataclass(slots=True)
class Step:
    """The effects of some inputs.

    `persist` must be on disk, in order and after that of earlier steps, before anything in `send`
    leaves. The other lists may be acted on at once.
    """

    persist: list[Durable] = field(default_factory=list)
    send: list[tuple[Collection[int], Message]] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    faults: list[tuple[int, Fault]] = field(default_factory=list)
    counted: list[str] = field(default_factory=list)  # "epoch", "coin" or "repair"

    def __bool__(self) -> bool:
        return bool(
            self.persist or self.send or self.jobs or self.events or self.faults or self.counted
        )

    def take(self) -> "Step":
        """Hand over what has gathered, and start empty."""
        taken = Step(self.persist, self.send, self.jobs, self.events, self.faults, self.counted)
        self.persist, self.send, self.jobs = [], [], []
        self.events, self.faults, self.counted = [], [], []
        return taken
