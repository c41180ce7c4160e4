"""One round of a rule: from the updates to the model's step, and to what is kept for the next."""

from collections.abc import Iterator, Mapping
from math import fsum

import numpy as np

from dflc_node.aggregation.codec import Codec, Encoder
from dflc_node.aggregation.exact import weighted_sum
from dflc_node.aggregation.layout import Float32s
from dflc_node.aggregation.rule import Part, Past, Rule, RuleState, Updates
from dflc_node.wire.blobs import Bytes


class Step:
    """Making one weighs the updates. Then read all of `chunks`, and only then the rest."""

    def __init__(self, rule: Rule, state: RuleState, updates: Updates) -> None:
        self.verdict = rule.weigh(state, updates)
        self.aggregate: list[Bytes] = []  # encoded, for a rule that keeps a state
        self._updates = updates
        self._chunks = rule.combine(updates, self.verdict.weights)
        if state:
            self._chunks = self._recorded(self._chunks)

    def chunks(self) -> Iterator[Float32s]:
        """The weighted sum, plus the guests' parts."""
        guests = self.verdict.guests.items()
        if not (parts := {node: guest.added for node, guest in guests if guest.added.own}):
            yield from self._chunks
            return
        added = sum_of_parts(self._updates.codec, self._updates.past, parts)
        for total, more in zip(self._chunks, added, strict=True):
            total += more
            yield total

    def course(self, aggregate: memoryview) -> Iterator[Bytes]:
        """The next one, encoded, from the bytes of `self.aggregate`."""
        codec, course, steer = self._updates.codec, self._updates.past.course, self.verdict.steer
        rows = [codec.read(aggregate), *([course] if course else [])]
        return codec.write(weighted_sum(codec, rows, np.array([steer, 1.0 - steer])[: len(rows)]))

    def _recorded(self, chunks: Iterator[Float32s]) -> Iterator[Float32s]:
        """Encodes each chunk while it is still in cache."""
        codec = self._updates.codec
        encoder = Encoder(codec)
        for chunk, total in zip(codec.layout.chunks, chunks, strict=True):
            self.aggregate.append(encoder.mantissas(chunk, total))
            yield total
        self.aggregate.append(encoder.exponents())


def sum_of_parts(codec: Codec, past: Past, parts: Mapping[int, Part]) -> Iterator[Float32s]:
    """In the layout's chunks."""
    terms = [(past.latest[node], part.own) for node, part in parts.items()]
    terms.append((past.course, fsum(part.course for part in parts.values())))
    rows, weights = zip(*((row, weight) for row, weight in terms if row and weight), strict=True)
    return weighted_sum(codec, rows, np.array(weights))
