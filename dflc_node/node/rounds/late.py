"""An update that has missed its round, as a payload for a later one."""

from collections.abc import Iterator

import numpy as np

from dflc_node.aggregation.reports import Report
from dflc_node.ledger.payload import Payloads
from dflc_node.wire.blobs import Blob, Bytes

LEAST = 0.1  # the share of an update that is sent, however far the model has gone its way


class LateUpdate:
    """It shrinks as the model travels its way, so it can be sent again and again without overshoot.

    That matters for a slow site with data of its own: the rest would otherwise undo its work in
    the rounds between two of its updates.
    """

    def __init__(self, payloads: Payloads, payload: Blob, round: int, model: memoryview) -> None:
        """`payload` holds an update, which was trained for that round from that model."""
        self.round = round
        self._codec = payloads.codec
        self._payload, self._blob = payloads.read(payload), payload
        self._base: memoryview | None = model
        self._start = 0.0  # the product of the update with that model

    def pieces(self, round: int, model: memoryview) -> Iterator[Bytes]:
        """The payload for that round, whose model is this one."""
        if self._base is not None:
            self._start, self._base = self._products(self._base)[0], None
        reached, square = self._products(model)
        left = np.float32(np.clip(1 - (reached - self._start) / (square or 1), LEAST, 1))
        codec, update = self._codec, self._payload.update
        assert update is not None
        yield from codec.write(left * update.values(chunk) for chunk in codec.layout.chunks)
        yield self._payload.body[codec.nbytes :]
        yield self._payload.amended(age=round - self.round, report=Report())[-1]

    def _products(self, model: memoryview) -> tuple[float, float]:
        """Of the update with a model, and with itself."""
        update, layout = self._payload.update, self._codec.layout
        assert update is not None
        parameters, along, square = layout.flat(model), 0.0, 0.0
        for chunk in layout.chunks:
            values = update.values(chunk).astype(np.float64)
            along += float(np.vdot(values, chunk.of(parameters)))
            square += float(np.vdot(values, values))
        return along, square
