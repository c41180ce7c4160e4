"""An optimizer on the aggregate, as in "Adaptive Federated Optimization".

Every operation is one on float32 values, which IEEE 754 rounds in one way. Small values become 0
before a product could be subnormal, so flush-to-zero changes nothing.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dflc_node.aggregation.layout import Float32s, Layout

Name = Literal["none", "momentum", "adam"]
RATES = {"none": 1.0, "momentum": 1.0, "adam": 0.01}
_DECAY, _TAU = np.float32(0.99), np.float32(1e-3)  # of Adam's second moment, and its floor
_TINY = np.float32(2.0**-48)


class Outer(NamedTuple):
    rule: Name
    rate: float
    momentum: float

    @property
    def moments(self) -> int:
        """How many vectors of the model's size it carries from round to round."""
        return {"none": 0, "momentum": 1, "adam": 2}[self.rule]

    def steps(
        self, layout: Layout, aggregate: Iterator[Float32s], moments: Sequence[Float32s]
    ) -> Iterator[Float32s]:
        """The model's step, in the layout's chunks. `moments` are updated in place."""
        rate, kept, one = np.float32(self.rate), np.float32(self.momentum), np.float32(1)
        for chunk, change in zip(layout.chunks, aggregate, strict=True):
            change = _flushed(change, _TINY)
            if self.rule == "none":
                yield rate * change
            elif self.rule == "momentum":
                first = chunk.of(moments[0])
                first[...] = _flushed(kept * first + change, _TINY)
                yield rate * first
            else:
                first, second = (chunk.of(moment) for moment in moments)
                first[...] = _flushed(kept * first + (one - kept) * change, _TINY)
                squares = _DECAY * second + (one - _DECAY) * (change * change)
                second[...] = _flushed(squares, _TINY * _TINY)
                yield np.asarray(rate * (first / (np.sqrt(second) + _TAU)))


def _flushed(values: Float32s, least: np.float32) -> Float32s:
    return np.where(np.abs(values) < least, np.float32(0), values)
