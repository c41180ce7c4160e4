from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from dflc_node.aggregation import exact, layout, selftest
from dflc_node.aggregation.codec import Codec
from dflc_node.aggregation.layout import Layout, Weights
from dflc_node.aggregation.rules import RULES
from dflc_node.aggregation.structure import Tensor
from dflc_node.errors import DflcError
from dflc_node.wire.blobs import in_memory
from tests.conftest import packed

CODECS = pytest.mark.parametrize("name", ["int8", "int16"])


def codec_for(name, *sizes):
    return Codec(
        Layout(tuple(Tensor(str(i), "float32", (n,)) for i, n in enumerate(sizes)), ()), name
    )


def encode(codec, values):
    values = np.asarray(values, np.float32)
    return codec.read(in_memory(codec.write(c.of(values) for c in codec.layout.chunks)).data)


def decode(codec, update):
    scales = np.ldexp(1.0, update.exponents)[:, None]
    return np.concatenate(
        [(c.of(update.mantissas) * scales[c.blocks]).ravel() for c in codec.layout.chunks]
    )


@CODECS
@given(values=arrays(np.float32, 7, elements=st.floats(-(2.0**36), 2.0**36, width=32)))
def test_a_value_is_off_by_at_most_half_a_step_of_its_block(name, values):
    codec = codec_for(name, 7)
    update = encode(codec, values)
    step = 2.0 ** int(update.exponents[0])
    assert update.in_range()
    assert np.abs(decode(codec, update) - values).max() <= step / 2
    assert step == 2.0**-60 or np.abs(update.mantissas).max() > np.iinfo(name).max // 2


def test_each_tensor_starts_a_new_block_and_nothing_is_padded():
    codec = codec_for("int8", 1030, 3, 3, 0)
    values = [1000.0] * 1024 + [1.0] * 6 + [2.0**-20] * 3 + [64.0] * 3
    assert decode(codec, encode(codec, values)).tolist() == values
    assert codec.nbytes == 1036 + 4


@CODECS
def test_nan_is_refused_and_huge_values_saturate(name):
    codec = codec_for(name, 2)
    for value in (np.nan, np.inf):
        with pytest.raises(FloatingPointError):
            encode(codec, [value, 1])
    largest = np.iinfo(name).max * 2.0**30
    assert decode(codec, encode(codec, [3e38, -3e38])).tolist() == [largest, -largest]


@CODECS
@pytest.mark.parametrize("count", [3, 14])
def test_inner_products_are_exact_in_a_block_and_added_in_order(name, count):
    codec, rng = codec_for(name, 2100, 5), np.random.default_rng(0)
    scales = np.repeat([1, 1e-6, 1e4, 1], [1024, 1024, 52, 5])
    updates = [encode(codec, rng.normal(size=2105) * scales) for _ in range(count + 2)]
    *current, last, aggregate = updates

    def product(a, b):
        total, terms = 0.0, decode(codec, a) * decode(codec, b)
        for block in np.split(terms, [1024, 2048, 2100]):
            total += float(sum(map(Fraction, block)))
        return total

    found = exact.inner_products(codec, current, [last] + [None] * (count - 1), aggregate)
    assert found.gram[:3, -3:].tolist() == [
        [product(a, b) for b in current[-3:]] for a in current[:3]
    ]
    assert (found.gram == found.gram.T).all()
    assert found.cross.tolist() == [product(current[0], last)] + [0] * (count - 1)
    assert found.along.tolist() == [product(update, aggregate) for update in current]


def test_the_largest_mantissas_still_give_exact_products():
    codec = codec_for("int8", 1024)
    worst = codec.read(memoryview(b"\x80" * 1023 + b"\x7f\x00"))
    assert exact.inner_products(codec, [worst], [None], None).gram[0, 0] == 1023 * 128**2 + 127**2


FINGERPRINTS = {
    "d2ts": "be9656023389489e0d95f789f9a6c23f",
    "d2ts-paper": "16b7b2749da11ab84a889e90e0d20f3e",
    "mean": "5f4d2419b9604d95b4a09d331560946b",
    "multi-krum": "1d2c3d714186e2b5ca5f8a296df2822e",
    "median": "4f0754c8a74a8dd1b903a1c75f85dbb2",
    "trimmed-mean": "4f0754c8a74a8dd1b903a1c75f85dbb2",
}


def fingerprints():
    return {
        name: selftest.fingerprint.__wrapped__(rule(selftest.NODES, selftest.FAULTY))
        for name, rule in RULES.items()
        if name in FINGERPRINTS
    }


def test_a_released_rule_keeps_its_fingerprint():
    """A change here needs a new format version, since clusters of the old rule cannot go on."""
    assert fingerprints() == FINGERPRINTS


def test_results_do_not_depend_on_the_chunking(monkeypatch):
    monkeypatch.setattr(layout, "CHUNK", 1024)
    monkeypatch.setattr(selftest, "_LAYOUT", layout.Layout(selftest._LAYOUT.parameters, ()))
    assert selftest.arithmetic() == selftest.EXPECTED


def test_results_do_not_depend_on_flush_to_zero():
    subnormals = [np.float32([1e-40, -1e-40]), np.float32([3e-40, 0]), np.float32([2e-40, -2e-40])]
    expected = np.float32([2e-40, -1e-40]).tobytes()
    torch.set_flush_denormal(True)
    try:
        assert (selftest.arithmetic(), fingerprints()) == (selftest.EXPECTED, FINGERPRINTS)
        assert exact.lower_median(subnormals).tobytes() == expected
    finally:
        torch.set_flush_denormal(False)


def test_a_machine_with_other_arithmetic_is_refused(monkeypatch):
    selftest.check_arithmetic()
    monkeypatch.setattr(selftest, "lower_median", lambda rows: np.nextafter(rows[0], 0))
    with pytest.raises(DflcError, match="known-answer"):
        selftest.check_arithmetic.__wrapped__()


def test_the_weighted_sum_goes_node_by_node_in_float32():
    codec, rng = codec_for("int8", 1500), np.random.default_rng(1)
    updates, weights = (
        [encode(codec, rng.normal(size=1500)) for _ in range(3)],
        np.array([0.3, 1e-40, 0.7]),
    )
    found = np.concatenate([chunk.ravel() for chunk in exact.weighted_sum(codec, updates, weights)])
    first, _, last = (decode(codec, update).astype(np.float32) for update in updates)
    assert found.tobytes() == (np.float32(0.3) * first + np.float32(0.7) * last).tobytes()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "bool"])
@given(data=st.data())
def test_the_lower_median(dtype, data):
    elements = {"allow_nan": False} if dtype.startswith("float") else None
    shapes = st.sampled_from([(1,), (4,), (4, 3), (5, 0)])
    stack = data.draw(arrays(dtype, shapes, elements=elements))
    expected = np.sort(stack, axis=0)[(len(stack) - 1) // 2] + np.zeros((), dtype)
    assert (
        exact.lower_median([stack[i, ...] for i in range(len(stack))]).tobytes()
        == expected.tobytes()
    )


def test_a_model_comes_back_as_it_was_packed():
    parameters = {
        "b": np.float32([[1, 2], [3, 4]]).T,
        "a": np.float32(5),
        "tiny": np.float32([1e-35]),
    }
    weights = Weights(parameters, {"flag": np.array([True]), "count": np.array(7)})
    packing, model = packed(weights)
    found = packing.named(model.data)
    assert {name: a.tolist() for name, a in {**found.parameters, **found.buffers}.items()} == {
        "b": [[1, 3], [2, 4]],
        "a": 5,
        "tiny": [0],
        "flag": [True],
        "count": 7,
    }
