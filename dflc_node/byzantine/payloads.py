"""Attacks that sign a payload which no honest node would."""

from math import ceil

import numpy as np
from msgspec.structs import replace

from dflc_node.aggregation.reports import CERTAIN, HELPS, Report
from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.eavesdropping import HANDSHAKE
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


class Late(Attack):
    """Claims to be late, so that no test of the core judges it."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        age = min(int(self.options["rounds"]), self.role.genesis.settings.staleness)
        return self.amend(payload, age=age)


class FalseReports(Attack):
    """Praises the attackers' updates, and reports the worst of everyone else's."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        allies = self.role.allies()
        ours = [node in allies for node in self.role.genesis.membership.seats]
        lie = Report(bytes(HELPS * ally for ally in ours), bytes(CERTAIN * (not a) for a in ours))
        return self.amend(payload, delay=HANDSHAKE, report=lie)


class LieDelay(Attack):
    def forge(self, parent: State, payload: Blob) -> Blob:
        return self.amend(payload, delay=min(round(self.options["seconds"] * 1000), MAX_DELAY))


class FalseAccusation(Attack):
    """Pairs a header that the victim did sign with one that it did not."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        victim = self.peers[parent.round % len(self.peers)] if self.peers else self.me
        own = self.node.identity.signer.header(parent.round, parent.parent, 0, payload.digest)
        real = self.node.identity.evidence.newest.get(victim, replace(own, proposer=victim))
        return self.amend(payload, proofs=(Proof(real, replace(real, length=1)),))
