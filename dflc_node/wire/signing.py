"""Ed25519 signatures. Each covers a domain tag, the genesis hash and the round."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

from blake3 import blake3
from msgspec.structs import replace
from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from dflc_node.wire.messages import Attest, Certificate, Header, Mark, Proof
from dflc_node.wire.quorums import Quorums

_HEADER = struct.Struct(">12s32sQH32sQ32s")
_ATTEST = struct.Struct(">12s32sQ32s")
_MARK = struct.Struct(">32s4Q")


class KeyPair(NamedTuple):
    public: bytes
    secret: bytes

    @classmethod
    def of(cls, seed: bytes) -> Self:
        return cls(*crypto_sign_seed_keypair(seed))

    def sign(self, data: bytes) -> bytes:
        return crypto_sign(data, self.secret)[:crypto_sign_BYTES]


class Roster:
    """The members' public keys: all that it takes to check what a cluster signed."""

    def __init__(self, genesis: bytes, keys: Sequence[bytes]) -> None:
        self.genesis = genesis
        self.quorums = Quorums.of(len(keys))
        self._keys = keys
        # Every ECHO and every proof repeats a header that was checked before.
        self.valid_header = lru_cache(maxsize=8 * len(keys))(self._valid_header)

    def header_bytes(self, h: Header) -> bytes:
        fields = (h.round, h.proposer, h.parent, h.length, h.digest)
        return _HEADER.pack(b"dflc/header", self.genesis, *fields)

    def attest_bytes(self, round: int, state: bytes) -> bytes:
        return _ATTEST.pack(b"dflc/attest", self.genesis, round, state)

    def signed(self, node: int, signature: bytes, data: bytes) -> bool:
        try:
            return crypto_sign_open(signature + data, self._keys[node]) == data
        except (BadSignatureError, IndexError):
            return False

    def _valid_header(self, header: Header) -> bool:
        return self.signed(header.proposer, header.signature, self.header_bytes(header))

    def valid_attest(self, node: int, attest: Attest) -> bool:
        return self.signed(node, attest.signature, self.attest_bytes(attest.round, attest.state))

    def conflict(self, first: Header, second: Header) -> bool:
        """Signatures are left out: a signer can make many for one header."""
        same_slot = (first.round, first.proposer) == (second.round, second.proposer)
        return same_slot and self.header_bytes(first) != self.header_bytes(second)

    def valid_proof(self, proof: Proof) -> bool:
        pair = (proof.first, proof.second)
        return self.conflict(*pair) and all(map(self.valid_header, pair))

    def valid_certificate(self, certificate: Certificate) -> bool:
        signers = {node for node, _ in certificate.signatures}
        data = self.attest_bytes(certificate.round, certificate.state)
        return len(certificate.signatures) == len(signers) >= self.quorums.one_honest and all(
            self.signed(node, signature, data) for node, signature in certificate.signatures
        )


class Signer:
    """One member's private key."""

    def __init__(self, roster: Roster, index: int, key: bytes) -> None:
        self.roster = roster
        self.index = index
        self.sign = KeyPair.of(key).sign
        self._mark_key = blake3(key, derive_key_context="dflc journal mark").digest()

    def header(self, round: int, parent: bytes, length: int, digest: bytes) -> Header:
        unsigned = Header(round, self.index, parent, length, digest, b"")
        return replace(unsigned, signature=self.sign(self.roster.header_bytes(unsigned)))

    def attest(self, round: int, state: bytes) -> Attest:
        return Attest(round, state, self.sign(self.roster.attest_bytes(round, state)))

    def mark(self, run: int, round: int, entries: int, entries_before: int) -> Mark:
        """Nobody else checks a mark, so a keyed hash serves as its signature, and costs less."""
        fields = run, round, entries, entries_before
        signed = _MARK.pack(self.roster.genesis, *fields)
        return Mark(*fields, blake3(signed, key=self._mark_key).digest(16))

    def made(self, mark: Mark) -> bool:
        return mark == self.mark(mark.run, mark.round, mark.entries, mark.entries_before)
