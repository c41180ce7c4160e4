"""The agreed state after a round. Nothing that only one node saw may enter it."""

from functools import cached_property
from typing import NamedTuple, Self

import msgspec

from dflc_node.aggregation.reasons import Reason, label
from dflc_node.wire.blobs import Blob, tagged_hash
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Count, Digest, Proof, Record, Seat


class State(Record, frozen=True, dict=True, gc=True, tag=31):
    round: Count
    parent: Digest  # the last state's digest; in round 0, the genesis's
    model: Digest
    subset: tuple[tuple[Seat, Digest], ...]  # each proposer, with its payload
    weights: tuple[float, ...]
    trust: tuple[float, ...]
    reasons: tuple[Count, ...]  # for each node, the Reason flags for a low weight
    presence: tuple[float, ...]  # a moving average of being in the subset
    proofs: tuple[Proof, ...]  # one for each excluded node
    delay: Count  # milliseconds
    history: Digest | None  # the last aggregate and the rule's moving averages
    latest: tuple[Digest | None, ...]  # each node's last payload that held an update

    @classmethod
    def first(cls, genesis: bytes, model: bytes, nodes: int) -> Self:
        ones = (1.0,) * nodes
        weights, reasons, latest = (0.0,) * nodes, (0,) * nodes, (None,) * nodes
        return cls(0, genesis, model, (), weights, ones, reasons, ones, (), 0, None, latest)

    @cached_property
    def digest(self) -> bytes:
        return tagged_hash(b"state", encode(self))

    @property
    def excluded(self) -> frozenset[int]:
        return frozenset(proof.culprit for proof in self.proofs)

    @property
    def needs(self) -> list[bytes]:
        """The blobs that the next round's step reads."""
        return list(dict.fromkeys(filter(None, (self.model, self.history, *self.latest))))

    def summary(self) -> dict[str, object]:
        """The part of a line of rounds.jsonl that is the same on every honest node."""
        return {
            "round": self.round,
            "state": self.digest.hex(),
            "model": self.model.hex(),
            "subset": [node for node, _ in self.subset],
            "weights": list(self.weights),
            "trust": list(self.trust),
            "excluded": sorted(self.excluded),
            "reasons": [list(map(label, Reason(flags))) if flags else [] for flags in self.reasons],
        }


STATES: msgspec.msgpack.Decoder[list[State]] = msgspec.msgpack.Decoder(list[State])


class Snapshot(NamedTuple):
    """A state with the blobs that it needs: all that it takes to go on from there."""

    state: State
    blobs: dict[bytes, Blob]

    @property
    def model(self) -> memoryview:
        return self.blobs[self.state.model].data
