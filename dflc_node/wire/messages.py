"""Every message of the protocol.

A `Note` is small and travels in a batch on the vote connection. A `Parcel` is a label followed by
a blob, and travels on the bulk connection. Field types carry their bounds, so a message that
decodes is well formed. Tags are part of the wire and journal formats. Messages are final so that
the code which sees every vote can ask `type(message) is`, several times quicker than `isinstance`.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias, cast, final

from msgspec import Meta, Struct

from dflc_node.wire.blobs import Blob
from dflc_node.wire.quorums import MAX_NODES

PROTOCOL_VERSION = 1
MAX_EPOCHS = 300

Node = Annotated[int, Meta(ge=0, lt=MAX_NODES)]
Count = Annotated[int, Meta(ge=0, lt=2**48)]
Epoch = Annotated[int, Meta(ge=0, lt=MAX_EPOCHS)]
Bit = Annotated[int, Meta(ge=0, le=1)]
Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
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
    proposer: Node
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
    signatures: Annotated[tuple[tuple[Node, Signature], ...], Meta(max_length=MAX_NODES)]


class Channel(IntEnum):
    VOTES = 0
    BULK = 1
    KNOCK = 2  # carries nothing: it asks the peer to dial now


class Hello(Record, frozen=True):
    version: Count
    genesis: Digest
    channel: Channel


class Instance(Record, frozen=True):
    """A message that belongs to one proposer's broadcast or agreement in one round."""

    round: Count
    proposer: Node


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
    digest: Digest


@final
class Want(Instance, frozen=True, tag=3):
    """Send me your fragment of the payload that you echoed, or the whole of it."""

    whole: bool


class Proposal(Signed, frozen=True, tag=20):
    """Labels the payload, from its proposer."""


class Repair(Instance, frozen=True, tag=21):
    """Labels the answer to a `Want`."""

    whole: bool


class Shard(Signed, frozen=True, tag=22):
    """Labels one fragment in coded broadcast. From the node that it belongs to, it is an ECHO."""

    index: Node
    path: Annotated[tuple[Digest, ...], Meta(max_length=7)]


# Binary agreement


class Ballot(Instance, frozen=True):
    epoch: Epoch


@final
class BVal(Ballot, frozen=True, tag=4):
    bit: Bit


@final
class Aux(Ballot, frozen=True, tag=5):
    bit: Bit


@final
class Conf(Ballot, frozen=True, tag=6):
    bits: BitSet


@final
class CoinShare(Ballot, frozen=True, tag=7):
    share: Annotated[bytes, Meta(min_length=96, max_length=96)]


@final
class Term(Instance, frozen=True, tag=8):
    bit: Bit


class Estimate(Ballot, frozen=True, tag=9):
    """Never sent: the journal's note of the estimate with which this node entered an epoch."""

    bit: Bit


# Finality and catching up


@final
class Attest(Record, frozen=True, tag=10):
    round: Count
    state: Digest
    signature: Signature


@final
class Status(Record, frozen=True, tag=11):
    """The round that I am in, and the certificate of my last final round."""

    round: Count
    certificate: Certificate | None
    yours: Header | None  # first on a connection: the newest header that I saw you sign


@final
class FetchCheckpoint(Record, frozen=True, tag=12):
    """Send me your newest certified checkpoint."""


@final
class FetchStates(Record, frozen=True, tag=13):
    """Send me states from `last` backwards, down to `first` at most."""

    first: Count
    last: Count


class CheckpointState(Record, frozen=True, tag=23):
    """Labels a certified state. The blobs that it names follow, each a `CheckpointPart`."""

    certificate: Certificate


class CheckpointPart(Record, frozen=True, tag=24):
    pass


class States(Record, frozen=True, tag=25):
    """Labels the answer to `FetchStates`."""


Vote: TypeAlias = Echo | Ready | BVal | Aux | Conf | CoinShare | Term
Note: TypeAlias = Vote | Want | Attest | Status | FetchCheckpoint | FetchStates
Label: TypeAlias = Proposal | Repair | Shard | CheckpointState | CheckpointPart | States


@final
class Parcel(NamedTuple):
    label: Label
    body: Blob

    @property
    def round(self) -> int:
        """Only for a parcel of a broadcast, as is `proposer`."""
        return cast("Instance", self.label).round

    @property
    def proposer(self) -> int:
        return cast("Instance", self.label).proposer


Message: TypeAlias = Note | Parcel
