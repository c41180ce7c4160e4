"""An update that has missed its round."""

import numpy as np
import pytest

from dflc_node.aggregation.layout import Weights
from dflc_node.aggregation.reports import Report
from dflc_node.ledger.payload import Payloads
from dflc_node.node.rounds.late import LateUpdate
from dflc_node.wire.blobs import in_memory


def model(parameters, count):
    return memoryview(np.float32(parameters).tobytes() + np.int64(count).tobytes())


@pytest.mark.parametrize(
    ("reached", "left"),
    [([5, 0], [4, 2]), ([6, 0], [3, 2]), ([50, 0], [0, 2]), ([-50, 0], [4, 2]), ([13, 4], [0, 0])],
)
def test_it_says_its_age_and_loses_what_the_model_has_done_since(founded, reached, left):
    weights = Weights({"w": np.float32([5, 0])}, {"count": np.array(0)})
    payloads, base = Payloads(founded(weights).genesis), model([5, 0], 0)
    first = in_memory(payloads.write(model([4, 2], 7), base, 1, (), Report(bytes(4))))
    blob = in_memory(LateUpdate(payloads, first, 3, base).pieces(5, model(reached, 1)))
    assert payloads.check(blob) is None
    trailer, _, update, buffers = payloads.read(blob)
    assert (trailer.age, trailer.report, buffers["count"]) == (2, Report(), 7)
    assert payloads.codec.decode(update) == pytest.approx(left, abs=0.02)
