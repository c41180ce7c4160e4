"""The agreed state after a round. Nothing that only one node saw may enter it."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import mean
from typing import NamedTuple, Self

import msgspec

from dflc_node.aggregation.reasons import Reason, label
from dflc_node.wire.blobs import Blob, Bytes, tagged_hash
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import Count, Digest, Proof, Seat

FORMAT = 2
_FORMAT_1_START = b"\x9d\x1f"  # in format 1 a state is a list of 13: the tag 31, then these
_FORMAT_1_FIELDS = (
    *("round", "parent", "model", "subset", "weights", "trust", "reasons", "presence"),
    *("proofs", "delay", "history", "latest"),
)


class Shared(NamedTuple):
    """One metric that the sites have published, of the model of the round before."""

    name: str
    median: float | None  # None if so few sent it that liars could be half of them
    sites: tuple[float | None, ...]


class Best(NamedTuple):
    round: Count
    model: Digest
    value: float


class State(msgspec.Struct, frozen=True, dict=True, tag_field="format", tag=FORMAT):
    """Stored as a map from these names, so a field with a default can be added.

    The digest is of the stored bytes, and those are what is passed on. So a certificate holds for
    good, whatever a later release makes of the state.
    """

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
    history: Digest | None  # the last aggregate, and the rule's state
    latest: tuple[Digest | None, ...]  # each node's last payload that held an update
    course: Digest | None = None  # the moving average of the aggregates, while there are guests
    guests: tuple[tuple[Seat, float], ...] = ()  # each, with how much of its last update counted
    moments: tuple[Digest, ...] = ()  # of the outer optimizer
    shared: tuple[Shared, ...] = ()
    best: Best | None = None
    last: bool = False  # `patience` has run out, so no round follows

    @classmethod
    def first(cls, genesis: bytes, model: bytes, nodes: int) -> Self:
        ones = (1.0,) * nodes
        weights, reasons, latest = (0.0,) * nodes, (0,) * nodes, (None,) * nodes
        return cls(0, genesis, model, (), weights, ones, reasons, ones, (), 0, None, latest)

    @classmethod
    def decode(cls, stored: bytes | msgspec.Raw) -> Self:
        """Of any released format. It raises ValueError if the bytes are no state."""
        named = data = bytes(stored)
        if data.startswith(_FORMAT_1_START):
            _, *values = msgspec.msgpack.decode(data, type=list[msgspec.Raw])
            named = encode(dict(zip(_FORMAT_1_FIELDS, values, strict=True)))
        state = msgspec.msgpack.decode(named, type=cls)
        state.__dict__["stored"] = msgspec.Raw(data)
        return state

    def in_format_1(self) -> Self:
        """As the first state under a genesis of that format, which no file holds."""
        values = (encode(getattr(self, name)) for name in _FORMAT_1_FIELDS)
        return self.decode(_FORMAT_1_START + b"".join(values))

    @cached_property
    def stored(self) -> msgspec.Raw:
        return msgspec.Raw(encode(self))

    @cached_property
    def digest(self) -> bytes:
        return tagged_hash(b"state", memoryview(self.stored))

    @cached_property
    def excluded(self) -> frozenset[int]:
        return frozenset(proof.culprit for proof in self.proofs)

    @cached_property
    def needs(self) -> tuple[bytes, ...]:
        """The blobs that the next round's step reads, and the best model."""
        vectors = self.model, self.history, self.course, *self.moments, *self.latest
        return tuple(
            dict.fromkeys(filter(None, (*vectors, self.best.model if self.best else None)))
        )

    def summary(self, ids: Sequence[int]) -> dict[str, object]:
        """The part of a line of rounds.jsonl that is the same on every honest node.

        It names members by their ids, which `ids` gives for each seat.
        """

        def by_id(values: Iterable[object], blank: object) -> list[object]:
            found = dict(zip(ids, values, strict=True))
            return [found.get(id, blank) for id in range(max(ids) + 1)]

        reasons = (list(map(label, Reason(flags))) if flags else [] for flags in self.reasons)
        guests = {str(ids[seat]): counted for seat, counted in self.guests}
        federation = {
            name: {
                "round": self.round - 1,
                "mean": mean(value for value in sites if value is not None),
                "median": median,
                "sites": by_id(sites, None),
            }
            for name, median, sites in self.shared
        }
        best = self.best and {"round": self.best.round, "value": self.best.value}
        optional = {"guests": guests, "federation": federation, "best": best}
        return {
            "round": self.round,
            "state": self.digest.hex(),
            "model": self.model.hex(),
            "subset": [ids[seat] for seat, _ in self.subset],
            "weights": by_id(self.weights, 0.0),
            "trust": by_id(self.trust, 0.0),
            "excluded": sorted(ids[seat] for seat in self.excluded),
            "reasons": by_id(reasons, []),
            **{key: value for key, value in optional.items() if value},
        }


def encode_states(states: Iterable[State]) -> bytes:
    return encode([state.stored for state in states])


def decode_states(data: Bytes) -> list[State]:
    """From a peer."""
    try:
        return list(map(State.decode, msgspec.msgpack.decode(data, type=list[msgspec.Raw])))
    except (ValueError, RecursionError) as error:
        raise FaultError(Fault.MALFORMED, ascii(str(error))[:200]) from error


class Snapshot(NamedTuple):
    """A state with the blobs that it needs: all that it takes to go on from there."""

    state: State
    blobs: dict[bytes, Blob]

    @property
    def model(self) -> memoryview:
        return self.blobs[self.state.model].data
