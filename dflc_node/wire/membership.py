"""Who takes part in a round, and checking what they have signed."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from dflc_node.wire.messages import Attest, Certificate, Header, Proof
from dflc_node.wire.quorums import Quorums

_HEADER = struct.Struct(">12s32sQH32sQ32s")
_ATTEST = struct.Struct(">12s32sQ32s")


class Voter(NamedTuple):
    """One member's id and public keys."""

    id: int
    key: bytes  # for signatures
    coin: bytes = b""
    certificate: str = ""  # for TLS, in PEM


class Membership:
    """The voters of a round, and all that it takes to check what they sign. It never changes.

    A *seat* is a voter's place in this list, from 0 to N - 1. The wire, the state and a rule's
    memory use seats. An *id* is the number by which people and their files know a member.
    """

    def __init__(self, genesis: bytes, voters: Sequence[Voter]) -> None:
        self.genesis = genesis
        self.voters = tuple(voters)
        self.ids = tuple(voter.id for voter in voters)
        self.seats = range(len(voters))
        self.quorums = Quorums.of(len(voters))
        # Every ECHO and every proof repeats a header that was checked before.
        self.valid_header = lru_cache(maxsize=8 * len(voters))(self._valid_header)

    def header_bytes(self, h: Header) -> bytes:
        fields = (h.round, h.proposer, h.parent, h.length, h.digest)
        return _HEADER.pack(b"dflc/header", self.genesis, *fields)

    def attest_bytes(self, round: int, state: bytes) -> bytes:
        return _ATTEST.pack(b"dflc/attest", self.genesis, round, state)

    def signed(self, node: int, signature: bytes, data: bytes) -> bool:
        try:
            return crypto_sign_open(signature + data, self.voters[node].key) == data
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
