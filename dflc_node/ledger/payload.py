"""What a node proposes, and the check that every node makes before it echoes one.

The bytes are the encoded update, the buffers that changed, a msgpack trailer, and the trailer's
length in 4 bytes. An empty update is the last two alone.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from msgspec.structs import replace

from dflc_node.aggregation.codec import Codec, Encoded
from dflc_node.aggregation.layout import BLOCK, Array, Float32s, raw, views
from dflc_node.aggregation.reports import Report
from dflc_node.errors import check_format
from dflc_node.ledger.genesis import Genesis
from dflc_node.wire import frames
from dflc_node.wire.blobs import Blob, Bytes
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import Count, Proof, Record

FORMAT = 2
MAX_DELAY = 7 * 24 * 3600 * 1000
_PROOF_BYTES = 400


class Trailer(Record, frozen=True):
    format: int
    delay: Annotated[int, msgspec.Meta(ge=0, le=MAX_DELAY)]  # milliseconds for the next proposal
    proofs: tuple[Proof, ...]
    buffers: tuple[Count, ...]  # ascending places in the layout
    age: Count = 0  # by how many rounds the update is late
    report: Report = Report()  # on the guests' parts that wait in the parent state
    shared: tuple[float | None, ...] = ()  # the metrics that `share` names, of the parent's model

    def framed(self) -> bytes:
        body = frames.encode(self)
        return body + len(body).to_bytes(4)


class Payload(NamedTuple):
    trailer: Trailer
    body: memoryview  # all that precedes the trailer
    update: Encoded | None
    buffers: dict[str, Array]

    def amended(self, **changes: object) -> list[Bytes]:
        """The same bytes, with these fields of the trailer changed."""
        return [self.body, replace(self.trailer, **changes).framed()]


_TRAILER = msgspec.msgpack.Decoder(Trailer)


class Payloads:
    """The payload format of one cluster."""

    def __init__(self, genesis: Genesis) -> None:
        self._membership = genesis.membership
        self._layout = layout = genesis.layout
        self.codec = Codec(layout, genesis.settings.codec)
        self._staleness = genesis.settings.staleness
        self._shared = len(genesis.settings.share or ())
        quorums = genesis.membership.quorums
        self._trailer_limit = (
            52
            + 9 * self._shared
            + quorums.faulty * _PROOF_BYTES
            + 5 * len(layout.buffers)
            + 2 * quorums.nodes
        )
        self.limit = self.codec.nbytes + layout.buffer_bytes + self._trailer_limit + 4
        # A payload is checked, aggregated, and then read again as its sender's last update.
        self._parsed = WeakKeyDictionary[Blob, Payload]()

    def write(
        self,
        update: memoryview,
        model: memoryview,
        delay: int,
        proofs: tuple[Proof, ...],
        report: Report = Report(),
        shared: tuple[float | None, ...] = (),
    ) -> Iterator[Bytes]:
        """`update` is laid out as a model: each parameter's change, and each buffer's new value."""
        layout, changes = self._layout, self._layout.flat(update)
        before, after = layout.buffers_of(model), layout.buffers_of(update)
        changed = {
            place: raw(after[name])
            for place, name in enumerate(after)
            if after[name].tobytes() != before[name].tobytes()
        }
        if changed or changes[:BLOCK].any() or changes.any():
            yield from self.codec.write(chunk.of(changes) for chunk in layout.chunks)
            yield from changed.values()
        yield self.trailer(delay, proofs, tuple(changed), report=report, shared=shared)

    def write_change(self, change: Float32s, delay: int) -> Iterator[Bytes]:
        """An update that leaves the buffers as they are."""
        yield from self.codec.write(chunk.of(change) for chunk in self._layout.chunks)
        yield self.trailer(delay, ())

    def trailer(
        self,
        delay: int,
        proofs: tuple[Proof, ...],
        buffers: tuple[int, ...] = (),
        age: int = 0,
        report: Report = Report(),
        shared: tuple[float | None, ...] = (),
    ) -> bytes:
        """On its own, this is an empty update."""
        carried = proofs[: self._membership.quorums.faulty]
        return Trailer(
            FORMAT, min(delay, MAX_DELAY), carried, buffers, age, report, shared
        ).framed()

    def read(self, blob: Blob) -> Payload:
        """Split a payload that has passed the check."""
        payload = self._split(blob)
        check_format("a stored payload", payload.trailer.format, FORMAT)
        return payload

    @staticmethod
    def holds_update(blob: Blob) -> bool:
        """Whether anything precedes the trailer of a payload that has passed the check."""
        return len(blob) > 4 + int.from_bytes(blob.data[-4:])

    def check(self, blob: Blob) -> Fault | None:
        """A function of the bytes and the genesis alone, so honest nodes never differ on it."""
        try:
            trailer, _, update, buffers = self._split(blob)
        except FaultError:
            return Fault.BAD_PAYLOAD
        if (
            trailer.format != FORMAT
            or trailer.age > self._staleness
            or not trailer.report.is_sound(self._membership.quorums.nodes)
            or len(trailer.shared) not in (0, self._shared)
            or any(repr(value) != repr(shareable(value)) for value in trailer.shared)
            or (update is not None and not update.in_range())
            or not all(map(_is_sound, buffers.values()))
        ):
            return Fault.BAD_PAYLOAD
        if len(trailer.proofs) > self._membership.quorums.faulty or not all(
            map(self._membership.valid_proof, trailer.proofs)
        ):
            return Fault.FALSE_ACCUSATION
        return None

    def _split(self, blob: Blob) -> Payload:
        if (payload := self._parsed.get(blob)) is None:
            payload = self._parsed[blob] = self._parse(blob.data)
        return payload

    def _parse(self, data: memoryview) -> Payload:
        length = frames.checked_length(int.from_bytes(data[-4:]), self._trailer_limit)
        trailer = frames.decode(_TRAILER, data[-4 - length : -4])
        body, places = data[: -4 - length], trailer.buffers
        if len(body) + length + 4 != len(data):
            raise FaultError(Fault.BAD_PAYLOAD, "the trailer is longer than the payload")
        if not body and not places:
            return Payload(trailer, body, None, {})
        if list(places) != sorted({place for place in places if place < len(self._layout.buffers)}):
            raise FaultError(Fault.BAD_PAYLOAD, "buffers are unknown or out of order")
        tensors = tuple(self._layout.buffers[place] for place in places)
        if len(body) != self.codec.nbytes + sum(tensor.nbytes for tensor in tensors):
            raise FaultError(Fault.BAD_PAYLOAD, "the length is wrong")
        buffers = views(tensors, body[self.codec.nbytes :])
        return Payload(trailer, body, self.codec.read(body), buffers)


def shareable(value: float | None) -> float | None:
    """A metric as it may be sent: finite, and not so small that machines might round it apart."""
    if value is None or not abs(value) <= 1e100:
        return None
    return value if abs(value) >= 1e-100 else 0.0


def _is_sound(buffer: Array) -> bool:
    if buffer.dtype == np.bool_:
        return not (buffer.view(np.uint8) > 1).any()
    return buffer.dtype.kind in "iu" or not np.isnan(buffer).any()
