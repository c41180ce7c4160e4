"""A member's private keys, and dealing them for a whole cluster."""

import json
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from dflc_node.consensus import coin
from dflc_node.consensus.context import LocalIdentity
from dflc_node.errors import DflcError, check_format
from dflc_node.ledger.genesis import Genesis, Member
from dflc_node.storage import files
from dflc_node.wire.blobs import MakeBlob
from dflc_node.wire.quorums import Quorums
from dflc_node.wire.signing import KeyPair, Signer

FORMAT = 1
KEYS, TLS = "keys.json", "tls.pem"


@dataclass(frozen=True)
class Keys:
    signing: str = field(repr=False)
    coin: str = field(repr=False)
    tls: str = field(repr=False)  # the key and the certificate, in PEM

    @classmethod
    def new(cls, coin_share: int) -> Self:
        from dflc_node.network.certificate import new_identity  # a running node never needs it

        return cls(secrets.token_hex(32), coin.to_bytes(coin_share).hex(), "".join(new_identity()))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            content = json.loads((folder / KEYS).read_bytes())
            check_format(folder / KEYS, content.pop("format"), FORMAT)
            keys = cls(**content, tls=(folder / TLS).read_text())
            keys.public()
        except (ValueError, KeyError, TypeError, AttributeError, RuntimeError):
            # Without the cause, which might quote a key.
            raise DflcError(
                f"the keys in {folder} are damaged; restore them from a backup"
            ) from None
        return keys

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT} | asdict(self)
        files.create(folder / TLS, self.tls.encode(), private=True)
        del content["tls"]
        files.create(folder / KEYS, json.dumps(content).encode(), private=True)

    def public(self) -> Member:
        return Member(
            key=KeyPair.of(bytes.fromhex(self.signing)).public.hex(),
            coin=coin.times_base(coin.to_int(bytes.fromhex(self.coin))).hex(),
            certificate=self.tls[self.tls.index("-----BEGIN CERTIFICATE") :],
        )

    def identity_in(self, genesis: Genesis, index: int, make_blob: MakeBlob) -> LocalIdentity:
        public = [voter.coin for voter in genesis.membership.voters]
        return LocalIdentity(
            Signer(genesis.membership, index, bytes.fromhex(self.signing)),
            coin.Coin(genesis.digest, public, index, bytes.fromhex(self.coin)),
            make_blob,
        )


def deal(nodes: int) -> list[Keys]:
    """Everyone's keys, for an operator who may know them all."""
    polynomial = coin.random_polynomial(Quorums.of(nodes).one_honest)
    return [Keys.new(coin.share_for(polynomial, node)) for node in range(nodes)]
