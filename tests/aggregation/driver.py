"""One rule through several rounds, on vectors."""

import numpy as np

from dflc_node.aggregation.codec import Codec
from dflc_node.aggregation.layout import Layout
from dflc_node.aggregation.reports import Report
from dflc_node.aggregation.rule import Entry, Past, Updates
from dflc_node.aggregation.rules import RULES
from dflc_node.aggregation.step import Step
from dflc_node.aggregation.structure import Tensor
from dflc_node.wire.blobs import in_memory

HEIGHT, WIDTH = 16, 250
LAYOUT = Layout((Tensor("w", "float32", (HEIGHT, WIDTH)), Tensor("b", "float32", (HEIGHT,))), ())
CODEC = Codec(LAYOUT, "int16")


def encode(vector):
    chunks = (chunk.of(vector.astype(np.float32)) for chunk in LAYOUT.chunks)
    return CODEC.read(in_memory(CODEC.write(chunks)).data)


class Driver:
    def __init__(self, name, nodes, **settings):
        self.rule = RULES[name](nodes, (nodes - 1) // 3, **settings)
        self.state, self.past = self.rule.start(), Past([None] * nodes)
        self.rng = np.random.default_rng(0)

    def noise(self, *rows):
        """Each of about length 1."""
        return self.rng.normal(size=(*rows, LAYOUT.values)) / LAYOUT.values**0.5

    def __call__(self, vectors, ids=None, reports=None, ages=None):
        """The updates as they were decoded, the verdict, and the step. `reports` is a function."""
        entries = {
            node: Entry(
                encode(vectors[node]),
                (ages or {}).get(node, 0),
                reports(node) if reports else Report(),
            )
            for node in ids or range(len(vectors))
        }
        step = Step(self.rule, self.state, Updates(CODEC, entries, self.past))
        moved = np.concatenate([chunk.ravel() for chunk in step.chunks()])
        if self.state:
            aggregate = in_memory(step.aggregate).data
            course = step.verdict.steer and CODEC.read(in_memory(step.course(aggregate)).data)
            latest = [
                entries[n].update if n in entries else u for n, u in enumerate(self.past.latest)
            ]
            self.past = Past(latest, CODEC.read(aggregate), course or None)
        return np.array([CODEC.decode(e.update) for e in entries.values()]), step.verdict, moved
