"""Where each named tensor lies in a model's bytes."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module
from math import ceil, prod
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.structure import Structure, Tensor, aligned

BLOCK = 1024
CHUNK = 64 * BLOCK  # values at a time, which keeps the arithmetic in cache
MAX_BLOCKS = 256  # in a chunk, as inner products take memory for each
TINY = 2.0**-100

Array: TypeAlias = NDArray[Any]
Float32s: TypeAlias = NDArray[np.float32]


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import_module("ml_dtypes")  # which teaches numpy the name, and takes a second
    return np.dtype(name)


class Weights(NamedTuple):
    """A model as named arrays."""

    parameters: Mapping[str, Array]
    buffers: Mapping[str, Array]


class Chunk(NamedTuple):
    """Consecutive blocks of one width."""

    values: slice
    blocks: slice
    shape: tuple[int, int]

    def of(self, flat: Array) -> Array:
        return flat[self.values].reshape(self.shape)

    def cut(self, most: int) -> Iterator["Chunk"]:
        """Into equal parts of at most that many values, or of one block."""
        count, width = self.shape
        stride = ceil(count / ceil(count * width / most))
        for first in range(0, count, stride):
            rows, value = min(stride, count - first), self.values.start + first * width
            blocks = slice(self.blocks.start + first, self.blocks.start + first + rows)
            yield Chunk(slice(value, value + rows * width), blocks, (rows, width))


class Matrix(NamedTuple):
    values: slice
    first_block: int
    height: int
    width: int

    def places(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """[row, column]: where the values of these rows lie within the matrix."""
        return rows[:, None] * self.width + np.arange(self.width)

    def blocks_of(self, places: NDArray[np.intp]) -> NDArray[np.intp]:
        return self.first_block + places // BLOCK


class Layout:
    """Parameters as float32, end to end, then the buffers in their own types.

    Each tensor starts a new block and nothing is padded, so a tensor's last block may be narrow.
    """

    def __init__(self, parameters: tuple[Tensor, ...], buffers: tuple[Tensor, ...]) -> None:
        self.parameters = parameters
        self.buffers = buffers
        self.values = sum(tensor.size for tensor in parameters)
        self.buffer_bytes = sum(tensor.nbytes for tensor in buffers)
        self.nbytes = 4 * self.values + self.buffer_bytes
        self.chunks = list(self._chunks())
        self.blocks = self.chunks[-1].blocks.stop if self.chunks else 0

    @classmethod
    def of(cls, structure: Structure) -> Self:
        structure.check_size()
        # Equal sizes side by side share chunks.
        by_size = sorted(structure.parameters, key=lambda tensor: (-tensor.size, tensor.name))
        return cls(tuple(by_size), aligned(structure.buffers))

    @cached_property
    def matrices(self) -> list[Matrix]:
        """The weights of layers, in layout order. A convolution's row is one of its filters."""
        found, value, block = [], 0, 0
        for _, _, shape in self.parameters:
            size, width = prod(shape), prod(shape[1:])
            if 1 < width < size and width <= CHUNK:
                found.append(Matrix(slice(value, value + size), block, shape[0], width))
            value, block = value + size, block + (size + BLOCK - 1) // BLOCK
        return found

    def flat(self, data: memoryview) -> Float32s:
        """All parameters of a model, as a view of its bytes."""
        return np.frombuffer(data, np.float32, self.values)

    def named(self, data: memoryview) -> Weights:
        """All tensors of a model, as views of its bytes."""
        return Weights(views(self.parameters, data), self.buffers_of(data))

    def buffers_of(self, data: memoryview) -> dict[str, Array]:
        return views(self.buffers, data[4 * self.values :])

    def pack(self, initial: Callable[[str], Array]) -> Iterator[memoryview]:
        """The bytes of a first model, from its tensors by name."""
        for tensor in self.parameters:
            flat = initial(tensor.name).reshape(-1)
            for start in range(0, tensor.size, CHUNK):
                values = flat[start : start + CHUNK].astype(np.float32)
                values[np.abs(values) < TINY] = 0
                yield raw(values)
        for tensor in self.buffers:
            yield raw(initial(tensor.name))

    def _chunks(self) -> Iterator[Chunk]:
        runs: list[list[int]] = []  # [width, blocks]
        for tensor in self.parameters:
            whole, rest = divmod(tensor.size, BLOCK)
            for width, count in ((BLOCK, whole), (rest, 1)):
                if width and count and runs and runs[-1][0] == width:
                    runs[-1][1] += count
                elif width and count:
                    runs.append([width, count])
        value = block = 0
        for width, count in runs:
            stride = min(CHUNK // width, MAX_BLOCKS)
            for rows in (min(stride, count - start) for start in range(0, count, stride)):
                end = value + rows * width
                yield Chunk(slice(value, end), slice(block, block + rows), (rows, width))
                value, block = end, block + rows


def views(tensors: tuple[Tensor, ...], data: memoryview) -> dict[str, Array]:
    """The tensors that lie end to end at the start of `data`."""
    arrays, offset = dict[str, Array](), 0
    for name, dtype, shape in tensors:
        array = arrays[name] = np.ndarray(shape, dtype_named(dtype), data, offset)
        offset += array.nbytes
    return arrays


def raw(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
