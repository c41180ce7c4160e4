"""Ed25519 signatures. Each covers a domain tag, the genesis hash and the round."""

import struct
from typing import NamedTuple, Self

from blake3 import blake3
from msgspec.structs import replace
from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_seed_keypair

from dflc_node.wire.membership import Membership
from dflc_node.wire.messages import Attest, Header, Mark

_MARK = struct.Struct(">32s4Q")


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def of(cls, seed: bytes) -> Self:
        return cls(*crypto_sign_seed_keypair(seed))

    def sign(self, data: bytes) -> bytes:
        return crypto_sign(data, self.secret)[:crypto_sign_BYTES]


class Signer:
    """One member's private key."""

    def __init__(self, membership: Membership, index: int, key: bytes) -> None:
        self.membership = membership
        self.index = index
        self.sign = KeyPair.of(key).sign
        self._mark_key = blake3(key, derive_key_context="dflc journal mark").digest()

    def header(self, round: int, parent: bytes, length: int, digest: bytes) -> Header:
        unsigned = Header(round, self.index, parent, length, digest, b"")
        return replace(unsigned, signature=self.sign(self.membership.header_bytes(unsigned)))

    def attest(self, round: int, state: bytes) -> Attest:
        return Attest(round, state, self.sign(self.membership.attest_bytes(round, state)))

    def mark(self, run: int, round: int, entries: int, entries_before: int) -> Mark:
        """Nobody else checks a mark, so a keyed hash serves as its signature, and costs less."""
        fields = run, round, entries, entries_before
        signed = _MARK.pack(self.membership.genesis, *fields)
        return Mark(*fields, blake3(signed, key=self._mark_key).digest(16))

    def made(self, mark: Mark) -> bool:
        return mark == self.mark(mark.run, mark.round, mark.entries, mark.entries_before)
