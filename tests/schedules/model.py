"""A stand-in for training and aggregation: payloads are short, and a state is only bookkeeping."""

import msgspec
from msgspec.structs import replace

from dflc_node.consensus.context import RoundConfig
from dflc_node.ledger.state import Snapshot
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.faults import Fault
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Proof

_PAYLOAD = msgspec.msgpack.Decoder(tuple[str, tuple[Proof, ...]])


def payload(text, proofs=()):
    return in_memory([encode((text, proofs))])


class Model:
    def __init__(self, membership):
        self._membership = membership

    def check(self, blob):
        try:
            _, proofs = _PAYLOAD.decode(blob.data)
        except ValueError:
            return Fault.BAD_PAYLOAD
        return None if all(map(self._membership.valid_proof, proofs)) else Fault.FALSE_ACCUSATION

    def config(self, parent):
        return RoundConfig(
            self._membership, parent.round + 1, parent.digest, parent.excluded, self.check
        )

    def step(self, parent, payloads):
        proofs = {proof.culprit: proof for proof in parent.proofs}
        for blob in payloads.values():
            assert self.check(blob) is None, "an invalid payload was chosen"
            for proof in _PAYLOAD.decode(blob.data)[1]:
                proofs.setdefault(proof.culprit, proof)
        state = replace(
            parent,
            round=parent.round + 1,
            parent=parent.digest,
            subset=tuple((node, blob.digest) for node, blob in payloads.items()),
            proofs=tuple(proofs[culprit] for culprit in sorted(proofs)),
        )
        return Snapshot(state, {})
