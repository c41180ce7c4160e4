"""An update that has missed its round, as a payload for a later one."""

from collections.abc import Iterator

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.aggregation.reports import Report
from dflc_node.ledger.payload import Payloads
from dflc_node.wire.blobs import Blob, Bytes


class LateUpdate:
    """It loses what the model has done since, so it can be sent again and again without overshoot.

    That matters for a slow site with data of its own: the rest would otherwise undo its work in
    the rounds between two of its updates.
    """

    def __init__(self, payloads: Payloads, payload: Blob, round: int, model: memoryview) -> None:
        """`payload` holds an update, which was trained for that round from that model."""
        self.round = round
        self._codec, self._base = payloads.codec, payloads.codec.layout.flat(model)
        self._payload, self._blob = payloads.read(payload), payload

    def pieces(self, round: int, model: memoryview) -> Iterator[Bytes]:
        """The payload for that round, whose model is this one."""
        along = square = 0.0
        for update, travel in self._chunks(model):
            along += float(np.vdot(update, travel))
            square += float(np.vdot(travel, travel))
        done = np.float32(min(along / square, 1) if square and along > 0 else 0)
        yield from self._codec.write(
            update - done * travel for update, travel in self._chunks(model)
        )
        yield self._payload.body[self._codec.nbytes :]
        yield self._payload.amended(age=round - self.round, report=Report(), shared=())[-1]

    def _chunks(self, model: memoryview) -> Iterator[tuple[Float32s, Float32s]]:
        """Of the update, and of the model's travel since the one that it was trained from."""
        update, layout = self._payload.update, self._codec.layout
        assert update is not None
        for chunk in layout.chunks:
            yield update.values(chunk), chunk.of(layout.flat(model)) - chunk.of(self._base)
