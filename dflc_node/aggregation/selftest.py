"""A known-answer test of the arithmetic. A machine that fails it would hold another model."""

import numpy as np
from blake3 import blake3

from dflc_node.aggregation.codec import Codec, Encoded
from dflc_node.aggregation.d2ts import D2TS
from dflc_node.aggregation.exact import inner_products, lower_median, weighted_sum
from dflc_node.aggregation.layout import Float32s, Layout, Tensor
from dflc_node.errors import DflcError
from dflc_node.wire.blobs import in_memory

EXPECTED = "90018cb981fec70b84eff493be948f4a"
_NODES = 4


def check_arithmetic() -> None:
    if fingerprint() != EXPECTED:
        raise DflcError(
            f"this machine's arithmetic (numpy {np.__version__}) fails the known-answer test, so "
            "it would compute another model than its peers; reinstall numpy from its own wheels"
        )


def fingerprint() -> str:
    """The hash of all results of three rounds on fixed inputs, in both codecs."""
    layout = Layout((Tensor("a", "float32", (3, 1100)), Tensor("b", "float32", (7,))), ())
    results = blake3()
    for name in ("int8", "int16"):
        codec, rule = Codec(layout, name), D2TS(_NODES, 1)
        history, aggregate = rule.start(), None
        previous: list[Encoded | None] = [None] * _NODES
        for round in range(3):
            vectors = [_vector(layout, round, node) for node in range(_NODES)]
            encoded = (in_memory(codec.write(c.of(v) for c in layout.chunks)) for v in vectors)
            updates = [codec.read(blob.data) for blob in encoded]
            products = inner_products(codec, updates, previous, aggregate)
            total = list(weighted_sum(codec, updates, rule.weigh(history, np.arange(4), products)))
            aggregate, previous = codec.read(in_memory(codec.write(total)).data), list(updates)
            for array in (*products, *total, *aggregate, history, lower_median(vectors)):
                results.update(np.asarray(array).tobytes())
    return results.hexdigest(16)


def _vector(layout: Layout, round: int, node: int) -> Float32s:
    def noise(name: str) -> Float32s:
        stream = blake3(name.encode()).digest(2 * layout.values)
        return np.frombuffer(stream, "<i2").astype(np.float32)

    return (noise("shared") + noise(f"{round} {node}")) * np.float32(
        (1e-7, 3e-7, 1e-22, -5.0)[node]
    )
