"""The genesis: everything that the members agree on before the first round."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Self

from msgspec.structs import replace
from pydantic import Field, JsonValue, ValidationError, model_validator

from dflc_node.aggregation.structure import DTYPES, Adapter, Structure, Tensor
from dflc_node.errors import DflcError, check_format
from dflc_node.ledger.settings import Agreed, Section
from dflc_node.ledger.state import State
from dflc_node.wire.blobs import tagged_hash
from dflc_node.wire.membership import Membership, Voter
from dflc_node.wire.quorums import MAX_NODES

if TYPE_CHECKING:
    from dflc_node.aggregation.layout import Layout

FORMAT = 2
Hex32 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Member(Section):
    """One member's public keys."""

    key: Hex32  # for signatures
    coin: Hex32
    certificate: str  # for TLS, in PEM

    def as_voter(self, id: int) -> Voter:
        return Voter(id, bytes.fromhex(self.key), bytes.fromhex(self.coin), self.certificate)


class Origin(Section):
    """The certified state of an earlier membership, whose model this one starts from."""

    genesis: Hex32
    round: int
    state: Hex32


class TrainingSpec(Section):
    """What is to be trained, and how. It says nothing of who trains it."""

    task: str
    settings: Agreed
    model: Hex32
    origin: Origin | None
    parameters: tuple[Tensor, ...]
    buffers: tuple[Tensor, ...]
    frozen: tuple[Tensor, ...] = ()
    base: Hex32 | None = None  # the hash of the frozen tensors
    tied: dict[str, str] = Field(default_factory=dict)
    adapter: Adapter | None = None

    @model_validator(mode="after")
    def _tensors_are_sound(self) -> Self:
        typed = (*self.buffers, *self.frozen)
        if not {t.name for t in (*self.parameters, *typed)}.issuperset(self.tied.values()):
            raise ValueError("a tensor is tied to one that does not exist")
        for tensors, dtypes in ((self.parameters, {"float32"}), (typed, DTYPES)):
            for tensor in tensors:
                if tensor.dtype not in dtypes or min(tensor.shape, default=0) < 0:
                    raise ValueError(f"{tensor} is not supported")
        return self

    @property
    def structure(self) -> Structure:
        return Structure(self.parameters, self.buffers, self.frozen, self.tied)

    @cached_property
    def layout(self) -> "Layout":
        from dflc_node.aggregation.layout import Layout  # with numpy, which `status` does without

        return Layout(self.parameters, self.buffers)


class Upgrade(Section):
    """Where a cluster stopped under the genesis of an earlier format."""

    genesis: dict[str, JsonValue]  # its content
    state: str  # the last final one, as it was stored, in hex


class GenesisDocument(Section):
    """The content of genesis.json."""

    format: int = FORMAT
    members: tuple[Member, ...] = Field(min_length=1, max_length=MAX_NODES)
    transcript: Hex32 | None = None  # of the key ceremony, if there was one
    start: TrainingSpec
    fingerprint: str | None = None  # of the aggregation rule. Format 1 has none
    upgrade: Upgrade | None = None


def endorsed_bytes(digest: str) -> bytes:
    """What each member signs at the end of a key ceremony."""
    return f"dflc/genesis {digest}".encode()


class Genesis:
    """After an upgrade, `previous` is the genesis before, and `state` is where that one ended."""

    def __init__(self, text: bytes, source: object = "the genesis") -> None:
        try:
            content = json.loads(text)
            check_format(source, content["format"], FORMAT)
            endorsements = [bytes.fromhex(text) for text in content.pop("endorsements")]
            self.document = GenesisDocument.model_validate(content)
            self.previous, self.handover = _read_upgrade(self.document, source)
        except (ValueError, KeyError, TypeError) as error:
            cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise DflcError(
                f"{source} is not a dflc genesis ({cause}); copy genesis.json from another member"
            ) from error
        self.text = text
        # Of the content as written, so that neither layout nor later defaults can change it.
        self.digest = tagged_hash(b"genesis", json.dumps(content, sort_keys=True).encode())
        self.start = self.document.start
        self.settings = self.start.settings
        voters = [member.as_voter(id) for id, member in enumerate(self.document.members)]
        self.membership = Membership(self.digest, voters)
        nodes = self.membership.quorums.nodes
        self.settings.check_members(nodes)
        signed = endorsed_bytes(self.digest.hex())
        if endorsements and not (
            len(endorsements) == nodes
            and all(self.membership.signed(i, s, signed) for i, s in enumerate(endorsements))
        ):
            raise DflcError(f"{source} is not what its members signed; get it from one of them")

    @classmethod
    def of(cls, document: GenesisDocument, endorsements: tuple[str, ...] = ()) -> Self:
        """`endorsements` are the members' signatures of the digest, after a key ceremony."""
        document = document.model_copy(
            update={"fingerprint": _fingerprint(document.start.settings)}
        )
        content = document.model_dump(mode="json") | {"endorsements": endorsements}
        return cls(json.dumps(content, indent=1).encode() + b"\n")

    def upgraded(self, last: State) -> "Genesis":
        """What every member derives alike, once `last` is final and all have stopped."""
        upgrade = Upgrade(genesis=json.loads(self.text), state=bytes(last.stored).hex())
        return self.of(self.document.model_copy(update={"format": FORMAT, "upgrade": upgrade}))

    @property
    def lineage(self) -> list["Genesis"]:
        """This one and all before it, newest first."""
        return [self, *(self.previous.lineage if self.previous else ())]

    @property
    def layout(self) -> "Layout":
        return self.start.layout

    @cached_property
    def state(self) -> State:
        """Of an earlier format's rounds, the model, trust and exclusions go on, and no payload."""
        nodes = len(self.membership.seats)
        if last := self.handover:
            return replace(last, parent=self.digest, history=None, latest=(None,) * nodes)
        first = State.first(self.digest, bytes.fromhex(self.start.model), nodes)
        return first if self.document.format > 1 else first.in_format_1()

    def check_rule(self) -> None:
        """Refuse to run rounds with another rule than the one that the members agreed on."""
        if (own := _fingerprint(self.settings)) != self.document.fingerprint:
            raise DflcError(
                f"this dflc's {self.settings.aggregation} rule has the fingerprint {own}, and the "
                f"genesis names {self.document.fingerprint}, so this node would compute another "
                "model than its peers; install the release that made the cluster, or make a new "
                "one with `dflc init --from`"
            )


def _fingerprint(settings: Agreed) -> str:
    from dflc_node.aggregation import rules, selftest  # with numpy

    selftest.check_arithmetic()
    size, sizes = (selftest.NODES, selftest.FAULTY), selftest.SIZES if settings.weights else ()
    rule = rules.build_rule(settings.aggregation, *size, dict(settings.trust), sizes)
    return selftest.fingerprint(rule)


def _read_upgrade(document: GenesisDocument, source: object) -> tuple[Genesis | None, State | None]:
    if document.upgrade is None:
        return None, None
    previous = Genesis(json.dumps(document.upgrade.genesis).encode(), source)
    kept = document.members, document.start
    if kept != (previous.document.members, previous.start) or (
        previous.document.format >= document.format
    ):
        raise ValueError("it is no upgrade of the genesis that it names")
    return previous, State.decode(bytes.fromhex(document.upgrade.state))
