"""Attacks that sign a payload which no honest node would."""

from math import ceil

import numpy as np
from msgspec.structs import replace

from dflc_node.byzantine.attack import Attack
from dflc_node.ledger.payload import MAX_DELAY
from dflc_node.ledger.state import State
from dflc_node.wire.blobs import Blob
from dflc_node.wire.messages import Proof


class NotANumber(Attack):
    def forge(self, parent: State, payload: Blob) -> Blob:
        copy = Blob(memoryview(bytearray(payload.data)), b"")
        parts = self.role.payloads.read(copy)
        if parts.update is not None:
            exponents = parts.update.exponents
            exponents[: ceil(len(exponents) * self.options["share"])] = 127
        for buffer in parts.buffers.values():
            if buffer.dtype.kind not in "biu":
                buffer[...] = np.nan
        return self.role.make_blob([copy.data])


class LieDelay(Attack):
    def forge(self, parent: State, payload: Blob) -> Blob:
        parts = self.node.payloads.read(payload)
        lie = replace(parts.trailer, delay=min(round(self.options["seconds"] * 1000), MAX_DELAY))
        return self.node.identity.make_blob([parts.body, lie.framed()])


class FalseAccusation(Attack):
    """Pairs a header that the victim did sign with one that it did not."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        victim = self.peers[parent.round % len(self.peers)] if self.peers else self.me
        own = self.node.identity.signer.header(parent.round, parent.parent, 0, payload.digest)
        real = self.node.identity.evidence.newest.get(victim, replace(own, proposer=victim))
        parts = self.node.payloads.read(payload)
        trailer = replace(parts.trailer, proofs=(Proof(real, replace(real, length=1)),))
        return self.node.identity.make_blob([parts.body, trailer.framed()])
