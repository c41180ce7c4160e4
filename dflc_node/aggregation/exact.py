"""Inner products and weighted sums of encoded updates, bit for bit the same everywhere."""

from collections.abc import Iterator, Sequence
from math import fsum, prod, sqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from blake3 import blake3
from numpy.typing import NDArray

from dflc_node.aggregation.codec import Codec, Encoded, row_buffers
from dflc_node.aggregation.layout import BLOCK, CHUNK, MAX_BLOCKS, TINY, Array, Float32s

Floats: TypeAlias = NDArray[np.float64]

_MATRICES, _ROWS = 64, 32  # the most that a profile looks at
_CELLS = 2**16  # products of blocks that are gathered before they are scaled
_STACK = 16 * CHUNK  # values of all updates at a time, so that they stay in cache
_FEW_ROWS = 14  # up to here, dot products beat a matrix product, which first copies its inputs


class Products(NamedTuple):
    gram: Floats  # [i, j] = <update i, update j>
    cross: Floats  # [i] = <update i, the same node's last update>
    along: Floats  # [i] = <update i, the last aggregate>


def inner_products(
    codec: Codec,
    updates: Sequence[Encoded],
    previous: Sequence[Encoded | None],
    aggregate: Encoded | None,
) -> Products:
    """Exact within a block, then added in float64 from the first block to the last."""
    m, total = len(updates), np.zeros((len(updates), len(updates) + 2))  # gram, along, cross
    rows = [*updates, aggregate, *previous]
    for blocks, products in _block_products(codec, rows):
        scales = np.zeros((len(rows), blocks.stop - blocks.start))
        for scale, row in zip(scales, rows, strict=True):
            if row is not None:
                scale[:] = np.ldexp(1.0, row.exponents[blocks])
        terms = products * scales[:m, None]
        terms[:, :-1] *= scales[: m + 1]
        terms[:, -1] *= scales[m + 1 :]
        terms[..., 0] += total
        total = np.add.accumulate(terms, axis=2)[..., -1]
    total = total + 0.0  # the sign of a zero depends on the BLAS
    gram = np.where(np.tri(m, dtype=bool), total[:, :m].T, total[:, :m])
    return Products(gram, total[:, -1], total[:, m])


def _block_products(codec: Codec, rows: Sequence[Encoded | None]) -> Iterator[tuple[slice, Array]]:
    """[update, column, block], for many blocks at a time. Below the diagonal it is not filled in.

    A block's products sum to at most 2**24 for int8 and 2**40 for int16, so whatever order BLAS
    adds them in, nothing is rounded.
    """
    m, layout = len(rows) // 2, codec.layout
    exact = np.float32 if codec.dtype == np.int8 else np.float64
    most = min(max(_STACK // (m + 2) // BLOCK, 8) * BLOCK, CHUNK)
    scratch: Array = np.empty((m + 2) * min(most + BLOCK, layout.values), exact)
    span = min(max(_CELLS // m**2, MAX_BLOCKS), layout.blocks)
    first, products = 0, np.zeros((m, m + 2, span), exact)
    for chunk in (part for whole in codec.chunks() for part in whole.cut(most)):
        if chunk.blocks.stop - first > span:
            yield slice(first, chunk.blocks.start), products[..., : chunk.blocks.start - first]
            first = chunk.blocks.start
        out = products[..., chunk.blocks.start - first : chunk.blocks.stop - first]
        stack = scratch[: (m + 2) * prod(chunk.shape)].reshape(m + 2, *chunk.shape)
        shared, last = stack[:-1], stack[-1]
        for place, row in zip(shared, rows, strict=False):
            place[:] = 0 if row is None else chunk.of(row.mantissas)
        if m > _FEW_ROWS:
            by_block = shared.transpose(1, 0, 2)
            out[:, :-1] = (by_block @ by_block.mT)[:, :m].transpose(1, 2, 0)
        for i, before in enumerate(rows[m + 1 :]):
            if m <= _FEW_ROWS:
                np.vecdot(shared[i], shared[i:], out=out[i, i:-1])
            last[:] = 0 if before is None else chunk.of(before.mantissas)
            np.vecdot(shared[i], last, out=out[i, -1])
    if layout.blocks:
        yield slice(first, layout.blocks), products[..., : layout.blocks - first]


def weighted_sum(codec: Codec, updates: Sequence[Encoded], weights: Floats) -> Iterator[Float32s]:
    """The layout's chunks in turn: in float32, node by node, multiply then add."""
    exponents = np.array([update.exponents for update in updates])
    coefficients = flushed(np.ldexp(weights[:, None], exponents)).astype(np.float32)[..., None]
    scratch = np.empty(min(CHUNK, codec.layout.values), np.float32)
    for chunk in codec.chunks():
        total = term = np.empty(chunk.shape, np.float32)
        with row_buffers():
            for update, coefficient in zip(updates, coefficients, strict=True):
                term[:] = chunk.of(update.mantissas)
                term *= coefficient[chunk.blocks]
                if term is total:
                    term = scratch[: total.size].reshape(chunk.shape)
                else:
                    total += term
        yield total


def input_profiles(codec: Codec, updates: Sequence[Encoded]) -> Floats:
    """For each update, how much it moves the weights that read each input of each layer.

    That is the mean size of a column of a weight matrix, from a sample of the rows, times the
    root of the matrix's height. Squared and summed, these are about the update's squared norm.
    """
    # From all the updates, so that no proposer alone knows which rows will be looked at.
    seed = b"".join(u.mantissas[:: codec.layout.values // 64 + 1].tobytes() for u in updates)
    shift, profiles = int.from_bytes(blake3(seed).digest(4)), [np.zeros((len(updates), 0))]
    for matrix in codec.layout.matrices[:_MATRICES]:
        values, _, height, width = matrix
        count = min(height, _ROWS, max(CHUNK // 2 // width, 4))
        rows = (np.arange(count) * height + shift % height) // count
        blocks = matrix.blocks_of(matrix.places(rows))
        sums = np.empty((len(updates), width))
        for total, (mantissas, exponents) in zip(sums, updates, strict=True):
            sample = mantissas[values].reshape(height, width)[rows]
            total[:] = np.add.accumulate(np.abs(np.ldexp(sample, exponents[blocks], dtype=float)))[
                -1
            ]
        profiles.append(sums * (sqrt(height) / count))
    return np.hstack(profiles)


def squared_distances(gram: Floats) -> Floats:
    lengths = gram.diagonal()
    return np.maximum(lengths[:, None] + lengths - 2.0 * gram, 0.0)


def ordered_sums(matrix: Floats) -> Floats:
    """Of each row, from left to right. For rows too long for `row_sums`."""
    return np.add.accumulate(matrix, axis=1)[:, -1] if matrix.size else np.zeros(len(matrix))


def row_sums(matrix: Floats) -> Floats:
    return np.array([fsum(row) for row in matrix.tolist()])


def lower_median(arrays: Sequence[Array]) -> Array:
    """Coordinate by coordinate, with -0.0 read as 0.0."""
    stack = np.stack(arrays)
    middle = (len(arrays) - 1) // 2
    if stack.dtype.kind in "biu":
        return np.asarray(np.sort(stack, axis=0)[middle])
    # Compared as integers, since a processor that flushes subnormals finds them all equal.
    bits = stack.view(f"i{stack.itemsize}")
    sign = np.iinfo(bits.dtype).min
    keys = np.sort(np.where(bits < 0, sign - np.minimum(bits, -1), bits), axis=0)[middle, ...]
    return np.where(keys < 0, sign - np.minimum(keys, -1), keys).view(stack.dtype)


def flushed(values: Floats) -> Floats:
    """Zero what has decayed away, before it can turn subnormal."""
    return np.where(np.abs(values) < TINY, 0.0, values)
