"""The files of a key ceremony: the public ones that members exchange, and each one's secrets."""

import json
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from pydantic import BaseModel, Field

from dflc_node.errors import DflcError, UsageError, check_format
from dflc_node.home.home import BASE
from dflc_node.home.keys import Keys
from dflc_node.home.settings import Place
from dflc_node.ledger.genesis import Hex32, TrainingSpec, endorsed_bytes
from dflc_node.ledger.settings import Section
from dflc_node.storage import files
from dflc_node.storage.blobs import read_blob
from dflc_node.wire.blobs import Blob, tagged_hash
from dflc_node.wire.membership import Membership, Voter
from dflc_node.wire.quorums import MAX_NODES
from dflc_node.wire.signing import KeyPair

FORMAT = 1
PLAN, MODEL, SECRETS = "plan.json", "model.bin", "ceremony-secrets.json"


class _File(Section):
    format: int = FORMAT

    @classmethod
    def parse(cls, path: Path) -> Self:
        content = json.loads(path.read_bytes())
        check_format(path, content.get("format") if isinstance(content, dict) else None, FORMAT)
        return cls.model_validate(content)


class CeremonyPlan(_File):
    nonce: str  # so that no file of an earlier ceremony can be replayed in this one
    peers: tuple[Place, ...] = Field(min_length=1, max_length=MAX_NODES)
    start: TrainingSpec


class _Signed(_File):
    step: ClassVar[str]
    node: int
    signature: str = Field("", pattern="^([0-9a-f]{128})?$")

    def unsigned(self) -> Self:
        return self.model_copy(update={"signature": ""})

    def signed_bytes(self, proposal: CeremonyPlan) -> bytes:
        return f"dflc/ceremony {self.step} {hash_of(proposal)} {hash_of(self.unsigned())}".encode()


class Commitment(_Signed):
    step = "commit"
    key: Hex32
    certificate: str
    box: Hex32  # the X25519 key to which this member's shares are encrypted
    promise: Hex32  # the hash of its points


class Reveal(_Signed):
    step = "reveal"
    seen: tuple[Hex32, ...]  # the hash of each commitment
    points: tuple[Hex32, ...]
    shares: tuple[str, ...]


class Endorsement(_Signed):
    step = "sign"
    genesis: Hex32

    def signed_bytes(self, proposal: CeremonyPlan) -> bytes:
        """The genesis alone, so that anyone who has that can check it."""
        return endorsed_bytes(self.genesis)


class Secrets(_File):
    """What a member keeps between steps, in the folder that becomes its home."""

    index: int
    proposal: CeremonyPlan
    keys: Keys
    box: str = Field(repr=False)
    polynomial: tuple[int, ...] = Field(repr=False)
    commitments: tuple[Commitment, ...] = ()
    reveal: Reveal | None = None

    @staticmethod
    def exist(home: Path) -> bool:
        return (home / SECRETS).exists()

    @classmethod
    def read(cls, home: Path) -> Self:
        if not cls.exist(home):
            raise UsageError(f"{home} is in no ceremony; begin with `dflc ceremony commit`")
        try:
            return cls.parse(home / SECRETS)
        except ValueError:
            raise DflcError(f"{home / SECRETS} is damaged; begin a new ceremony") from None

    def write(self, home: Path) -> None:
        files.replace(home / SECRETS, self.model_dump_json().encode(), private=True)

    @staticmethod
    def destroy(home: Path) -> None:
        (home / SECRETS).unlink()


S = TypeVar("S", bound=_Signed)


class Transcript:
    """A folder with every public file that this member has made or been sent."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def proposal(self) -> CeremonyPlan:
        try:
            return CeremonyPlan.parse(self.folder / PLAN)
        except FileNotFoundError:
            raise UsageError(
                f"{self.folder} has no {PLAN}; get it from whoever ran `dflc ceremony plan`"
            ) from None
        except ValueError as error:
            raise DflcError(f"{self.folder / PLAN} is damaged; get it again") from error

    def model(self, proposal: CeremonyPlan) -> tuple[Blob, Blob | None]:
        """The first model, and its frozen base."""
        start = proposal.start
        model = read_blob(self.folder / MODEL, bytes.fromhex(start.model))
        base = read_blob(self.folder / BASE, bytes.fromhex(start.base)) if start.base else None
        frozen_bytes = sum(tensor.nbytes for tensor in start.frozen)
        if (len(model), len(base or b"")) != (start.layout.nbytes, frozen_bytes):
            raise DflcError(f"{self.folder / MODEL} does not fit the plan's tensors; plan anew")
        return model, base

    def publish(self, file: CeremonyPlan | _Signed, own: Secrets | None = None) -> Path:
        path = self.folder / PLAN
        if isinstance(file, _Signed) and own:
            key = KeyPair.of(bytes.fromhex(own.keys.signing))
            signature = key.sign(file.signed_bytes(own.proposal)).hex()
            file = file.model_copy(update={"signature": signature})
            path = self._path(type(file), own.index)
        text = file.model_dump_json(indent=1).encode() + b"\n"
        if path.exists() and path.read_bytes() != text:
            raise UsageError(
                f"{path} exists and is not this member's; is its index someone else's?"
            )
        files.replace(path, text)
        return path

    def gather(self, kind: type[S], own: Secrets) -> tuple[S, ...]:
        """Every member's file of one step, each signed by that member."""
        paths = [self._path(kind, node) for node in range(len(own.proposal.peers))]
        if missing := [path.name for path in paths if not path.exists()]:
            raise DflcError(
                f"{self.folder} lacks {', '.join(missing)}; run this again once it has all"
            )
        return tuple(self._read(kind, node, path, own) for node, path in enumerate(paths))

    @staticmethod
    def _read(kind: type[S], node: int, path: Path, own: Secrets) -> S:
        try:
            file = kind.parse(path)
        except ValueError:
            raise cheated(node, f"sent a malformed {path.name}") from None
        key = file.key if isinstance(file, Commitment) else own.commitments[node].key
        signature, signed = bytes.fromhex(file.signature), file.signed_bytes(own.proposal)
        if file.node != node or not Membership(b"", [Voter(node, bytes.fromhex(key))]).signed(
            0, signature, signed
        ):
            raise cheated(node, f"did not sign {path.name} as it is here, or did for another plan")
        return file

    def _path(self, kind: type[_Signed], node: int) -> Path:
        return self.folder / f"{kind.step}-{node}.json"


def hash_of(content: BaseModel | str) -> str:
    if isinstance(content, BaseModel):
        content = json.dumps(content.model_dump(mode="json"), sort_keys=True)
    return tagged_hash(b"ceremony", content.encode()).hex()


def cheated(node: int, how: str) -> DflcError:
    return DflcError(f"node{node} {how}; the ceremony has failed, so tell the others and plan anew")
