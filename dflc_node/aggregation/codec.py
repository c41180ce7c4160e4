"""Updates as blocks of integer mantissas that share a power-of-two exponent. NaN has no code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.layout import BLOCK, CHUNK, Array, Chunk, Float32s, Layout, raw

MIN_EXPONENT, MAX_EXPONENT = -60, 30
_FRACTION, _BIAS, _INFINITY = 23, 127, 0x7F800000  # of float32
_VALID = np.arange(MIN_EXPONENT, MAX_EXPONENT + 1, dtype=np.int8).tobytes()
_ROUNDER = np.float32(3 << 22)  # adding it leaves the nearest integer in the low bits


@contextmanager
def row_buffers() -> Iterator[None]:
    """For scaling blocks. With a longer buffer, numpy would first copy each factor out into it."""
    before = np.setbufsize(BLOCK)
    try:
        yield
    finally:
        np.setbufsize(before)


class Encoded(NamedTuple):
    """The value at a place is its mantissa times 2 ** (its block's exponent)."""

    mantissas: Array
    exponents: NDArray[np.int8]

    def in_range(self) -> bool:
        return not self.exponents.tobytes().translate(None, _VALID)

    def values(self, chunk: Chunk) -> Float32s:
        scales = np.ldexp(np.float32(1), self.exponents[chunk.blocks])
        decoded: Float32s = chunk.of(self.mantissas) * scales[:, None]
        return decoded


class Codec:
    """The bytes are all mantissas, then all exponents."""

    def __init__(self, layout: Layout, name: str, pause: Callable[[], None] = lambda: None) -> None:
        self.layout = layout
        self._pause = pause
        self.dtype = np.dtype(name)
        self.nbytes = layout.values * self.dtype.itemsize + layout.blocks

    def chunks(self) -> Iterator[Chunk]:
        """For a pass over many updates. Now and then their owner may take back what was read."""
        for count, chunk in enumerate(self.layout.chunks, 1):
            yield chunk
            if count % 48 == 0:
                self._pause()
        self._pause()

    def read(self, data: memoryview) -> Encoded:
        mantissas = np.frombuffer(data, self.dtype, self.layout.values)
        exponents = np.frombuffer(data, np.int8, self.layout.blocks, mantissas.nbytes)
        return Encoded(mantissas, exponents)

    def decode(self, update: Encoded | None) -> Float32s:
        """All values end to end; zeros for an empty update."""
        flat = np.zeros(self.layout.values, np.float32)
        if update is not None:
            for chunk in self.layout.chunks:
                chunk.of(flat)[:] = update.values(chunk)
        return flat

    def write(self, chunks: Iterable[Float32s]) -> Iterator[memoryview]:
        """Encode the layout's chunks in turn."""
        encoder = Encoder(self)
        for chunk, values in zip(self.layout.chunks, chunks, strict=True):
            yield encoder.mantissas(chunk, values)
        yield encoder.exponents()


class Encoder:
    """Encodes one update, a chunk at a time. Values beyond the largest exponent saturate."""

    def __init__(self, codec: Codec) -> None:
        self._dtype = codec.dtype
        self._largest = np.iinfo(codec.dtype).max
        self._exponents = np.empty(codec.layout.blocks, np.int8)
        self._scratch = np.empty(min(CHUNK, codec.layout.values), np.float32)
        self._floor = np.float32(self._largest * 2.0**MIN_EXPONENT).view(np.int32)
        bits = self._largest.bit_length()
        self._carry, self._bias = 1 << (_FRACTION - bits), _BIAS - 1 + bits

    def mantissas(self, chunk: Chunk, blocks: Float32s) -> memoryview:
        scratch = self._scratch[: blocks.size].reshape(blocks.shape)
        # Sizes are ordered as their bit patterns are, with NaN above infinity.
        peak = np.abs(blocks, out=scratch).view(np.int32).max(axis=1, initial=self._floor)
        if (highest := peak.max()) >= _INFINITY:
            raise FloatingPointError("the update holds NaN or infinity")
        # The peak lands in the top half of the range, unless rounding would push it out.
        exponent = ((peak + self._carry) >> _FRACTION) - self._bias
        self._exponents[chunk.blocks] = kept = np.minimum(exponent, MAX_EXPONENT)
        with row_buffers():
            np.multiply(
                blocks, ((_BIAS - kept) << _FRACTION).view(np.float32)[:, None], out=scratch
            )
        if ((highest + self._carry) >> _FRACTION) - self._bias > MAX_EXPONENT:
            np.clip(scratch, -self._largest, self._largest, out=scratch)
        scratch += _ROUNDER
        return raw(scratch.view(np.int32).astype(self._dtype))

    def exponents(self) -> memoryview:
        return raw(self._exponents)
