"""An update that has missed its round."""

import numpy as np
import pytest

from dflc_node.aggregation.layout import Weights
from dflc_node.aggregation.reports import Report
from dflc_node.ledger.payload import Payloads
from dflc_node.node.rounds.late import LEAST, LateUpdate
from dflc_node.wire.blobs import in_memory


def model(parameters, count):
    return memoryview(np.float32(parameters).tobytes() + np.int64(count).tobytes())


@pytest.mark.parametrize(
    ("reached", "left"), [([5, 9], 1), ([6, 0], 0.75), ([50, 0], LEAST), ([-50, 0], 1)]
)
def test_it_says_its_age_and_shrinks_as_the_model_goes_its_way(founded, reached, left):
    weights = Weights({"w": np.float32([5, 0])}, {"count": np.array(0)})
    payloads, base = Payloads(founded(weights).genesis), model([5, 0], 0)
    first = in_memory(payloads.write(model([4, 0], 7), base, 1, (), Report(bytes(4))))
    blob = in_memory(LateUpdate(payloads, first, 3, base).pieces(5, model(reached, 1)))
    assert payloads.check(blob) is None
    trailer, _, update, buffers = payloads.read(blob)
    assert (trailer.age, trailer.report, buffers["count"]) == (2, Report(), 7)
    assert payloads.codec.decode(update) == pytest.approx([4 * left, 0], rel=0.01)
