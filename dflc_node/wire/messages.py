"""Every message of the protocol.

A `ControlMessage` is small and travels in a batch on the vote connection. A `BulkMessage` is a
`BulkHeader` followed by a blob, and travels on the bulk connection. Field types carry their bounds,
so a message that decodes is well formed. Tags are part of the wire and journal formats. Messages
are final so that the code which sees every vote can ask `type(message) is`, several times quicker
than `isinstance`. Members are named by their seats.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias, cast, final

from msgspec import Meta, Struct

from dflc_node.wire.blobs import Blob
from dflc_node.wire.quorums import MAX_NODES

PROTOCOL_VERSION = 2
MAX_EPOCHS = 300
EPOCH_WINDOW = 2  # a node takes ballots of up to this many epochs beyond its own
MAX_STRIPES = 16  # in one request of state sync

Seat = Annotated[int, Meta(ge=0, lt=MAX_NODES)]
Count = Annotated[int, Meta(ge=0, lt=2**48)]
Epoch = Annotated[int, Meta(ge=0, lt=MAX_EPOCHS)]
Bit = Annotated[int, Meta(ge=0, le=1)]
Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
Tag = Annotated[bytes, Meta(min_length=16, max_length=16)]
Signature = Annotated[bytes, Meta(min_length=64, max_length=64)]

# Sets of bits. There is no way to write the empty set, which as a CONF would split the decision.
BitSet = Annotated[int, Meta(ge=1, le=3)]
ONLY = (0b01, 0b10)
BOTH = 0b11


class Record(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """An immutable value with one msgpack encoding."""


class Header(Record, frozen=True):
    """A proposer's signed claim to one payload in one round."""

    round: Count
    proposer: Seat
    parent: Digest
    length: Count
    digest: Digest
    signature: Signature


class Proof(Record, frozen=True):
    """Two different headers that one node signed for one round."""

    first: Header
    second: Header

    @property
    def culprit(self) -> int:
        return self.first.proposer


class Certificate(Record, frozen=True, tag=30):
    """F + 1 attestations of one state, so at least one honest node computed it."""

    round: Count
    state: Digest
    signatures: Annotated[tuple[tuple[Seat, Signature], ...], Meta(max_length=MAX_NODES)]


class Channel(IntEnum):
    VOTES = 0
    BULK = 1
    KNOCK = 2  # carries nothing: it asks the peer to dial now


class Hello(Record, frozen=True):
    """The first frame of a connection. Its shape is the same in every version of the protocol."""

    version: Count
    genesis: Digest
    channel: Channel


class Process(Record, frozen=True):
    """The second frame: which run of the member this is, so that a second copy is noticed."""

    id: Tag
    upgraded_at: Count | None = None  # the last round before its genesis, if that is an upgrade's
    duplicate: bool = False  # in an answer: another process of yours is connected here


class Instance(Record, frozen=True):
    """A message that belongs to one proposer's broadcast or agreement in one round."""

    round: Count
    proposer: Seat


# Reliable broadcast


class Signed(Record, frozen=True):
    """A message that takes its round and proposer from the header that it carries."""

    header: Header

    @property
    def round(self) -> int:
        return self.header.round

    @property
    def proposer(self) -> int:
        return self.header.proposer


@final
class Echo(Signed, frozen=True, tag=1):
    """I hold this payload on disk, and it is valid."""


@final
class Ready(Instance, frozen=True, tag=2):
    """A quorum holds this payload, so I will accept no other from its proposer."""

    digest: Digest


@final
class FetchPayload(Instance, frozen=True, tag=3):
    """Send me your fragment of the payload that you echoed, or the whole of it."""

    whole: bool


class Proposal(Signed, frozen=True, tag=20):
    """Heads the payload, from its proposer."""


class Repair(Instance, frozen=True, tag=21):
    """Heads the answer to a `FetchPayload`."""

    whole: bool


class Shard(Signed, frozen=True, tag=22):
    """Heads one fragment in coded broadcast. From the node that it belongs to, it is an ECHO."""

    index: Seat
    path: Annotated[tuple[Digest, ...], Meta(max_length=7)]


# Binary agreement


class Ballot(Instance, frozen=True):
    epoch: Epoch


@final
class BVal(Ballot, frozen=True, tag=4):
    """This bit is my estimate, or that of F + 1 others. 1 is for the proposal, and 0 against."""

    bit: Bit


@final
class Aux(Ballot, frozen=True, tag=5):
    """My one vote in this epoch, for a bit that 2F + 1 nodes have backed."""

    bit: Bit


@final
class Conf(Ballot, frozen=True, tag=6):
    """The bits that I saw in a quorum of AUX. I say so before anyone can know the coin."""

    bits: BitSet


@final
class CoinShare(Ballot, frozen=True, tag=7):
    """My share of this epoch's threshold coin."""

    share: Annotated[bytes, Meta(min_length=96, max_length=96)]


@final
class Term(Instance, frozen=True, tag=8):
    """I have decided this bit."""

    bit: Bit


class Estimate(Ballot, frozen=True, tag=9):
    """Never sent: the journal's note of the estimate with which this node entered an epoch."""

    bit: Bit


# Finality and catching up


@final
class Attest(Record, frozen=True, tag=10):
    """I computed this state, and have it on disk."""

    round: Count
    state: Digest
    signature: Signature


@final
class Mark(Record, frozen=True, order=True, tag=14):
    """My journal's high-water mark. Keep the highest, and hand it back when I next connect."""

    run: Count  # how often I have started
    round: Count  # the newest that I have voted in
    entries: Count  # in the journal of that round
    entries_before: Count  # in that of the round before
    tag: Tag  # only I can make it, and only I need to check it


@final
class Status(Record, frozen=True, tag=11):
    """Where I am. The first on a connection also hands back what I hold of yours."""

    round: Count  # 0 while I am starting, and can take no votes
    certificate: Certificate | None  # of my last final round
    observing: Count | None = 0  # I will not vote through this round; None if I cannot tell yet
    your_header: Header | None = None  # the newest that I saw you sign
    your_mark: Mark | None = None


# State sync. An answer repeats its request, and is empty if the peer lacks what was asked for.


@final
class FetchCheckpoint(Record, frozen=True, tag=12):
    """Send me your newest certified state, and keep the blobs that it names while I fetch them."""

    attempt: Count


@final
class FetchStates(Record, frozen=True, tag=13):
    """Send me all states from `first` to `last`."""

    first: Count
    last: Count


@final
class FetchIndex(Record, frozen=True, tag=15):
    """Send me a blob's length and the hash of each stripe, of which its digest is the hash."""

    digest: Digest


@final
class FetchStripes(Record, frozen=True, tag=16):
    """Send me `count` stripes of a blob."""

    digest: Digest
    first: Count
    count: Annotated[int, Meta(ge=1, le=MAX_STRIPES)]


Fetch: TypeAlias = FetchCheckpoint | FetchStates | FetchIndex | FetchStripes


@final
class Fetched(Record, frozen=True, tag=23):
    """Heads the answer to a request of state sync."""

    request: Fetch


Vote: TypeAlias = Echo | Ready | BVal | Aux | Conf | CoinShare | Term
ControlMessage: TypeAlias = Vote | FetchPayload | Attest | Status | Mark | Fetch
BulkHeader: TypeAlias = Proposal | Repair | Shard | Fetched


@final
class BulkMessage(NamedTuple):
    head: BulkHeader
    body: Blob

    @property
    def round(self) -> int:
        """Only for a bulk message of a broadcast, as is `proposer`."""
        return cast("Instance", self.head).round

    @property
    def proposer(self) -> int:
        return cast("Instance", self.head).proposer


Message: TypeAlias = ControlMessage | BulkMessage
