"""A known-answer test of the arithmetic. A machine that fails it would hold another model."""

import numpy as np
from blake3 import blake3

from dflc_node.aggregation.codec import Codec, Encoded
from dflc_node.aggregation.exact import lower_median
from dflc_node.aggregation.layout import Float32s, Layout
from dflc_node.aggregation.rule import Updates
from dflc_node.aggregation.rules import RULES
from dflc_node.aggregation.structure import Tensor
from dflc_node.errors import DflcError
from dflc_node.wire.blobs import in_memory

EXPECTED = "1a9459dcc5afcb0f11ee9976bbdc76e1"
_NODES = 4


def check_arithmetic() -> None:
    if fingerprint() != EXPECTED:
        raise DflcError(
            f"this machine's arithmetic (numpy {np.__version__}) fails the known-answer test, so "
            "it would compute another model than its peers; reinstall numpy from its own wheels"
        )


def fingerprint() -> str:
    """The hash of all results of three rounds on fixed inputs, in both codecs and every rule."""
    layout = Layout((Tensor("a", "float32", (33, 100)), Tensor("b", "float32", (7,))), ())
    results = blake3()
    for codec in (Codec(layout, "int8"), Codec(layout, "int16")):
        rules = [rule(_NODES, 1) for rule in RULES.values()]
        histories, aggregate = [rule.start() for rule in rules], None
        previous: list[Encoded | None] = [None] * _NODES
        for round in range(3):
            vectors = [_vector(layout, round, node) for node in range(_NODES)]
            encoded = [_encode(codec, [c.of(v) for c in layout.chunks]) for v in vectors]
            updates = Updates(codec, np.arange(_NODES), encoded, previous, aggregate)
            for rule, history in zip(rules, histories, strict=True):
                step = list(rule.combine(updates, rule.weigh(history, updates).weights))
                aggregate, previous = _encode(codec, step), list(encoded)
                for array in (*updates.products, *step, *aggregate, history, lower_median(vectors)):
                    results.update(np.asarray(array).tobytes())
    return results.hexdigest(16)


def _encode(codec: Codec, chunks: list[Float32s]) -> Encoded:
    return codec.read(in_memory(codec.write(chunks)).data)


def _vector(layout: Layout, round: int, node: int) -> Float32s:
    def noise(name: str) -> Float32s:
        stream = blake3(name.encode()).digest(2 * layout.values)
        return np.frombuffer(stream, "<i2").astype(np.float32)

    return (noise("shared") + noise(f"{round} {node}")) * np.float32(
        (1e-7, 3e-7, 1e-22, -5.0)[node]
    )
