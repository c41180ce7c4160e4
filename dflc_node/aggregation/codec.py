"""Updates as blocks of integer mantissas that share a power-of-two exponent. NaN has no code."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dflc_node.aggregation.layout import Array, Chunk, Float32s, Layout, raw

MIN_EXPONENT, MAX_EXPONENT = -60, 30


class Encoded(NamedTuple):
    """The value at a place is its mantissa times 2 ** (its block's exponent)."""

    mantissas: Array
    exponents: NDArray[np.int8]

    def in_range(self) -> bool:
        return bool(((self.exponents >= MIN_EXPONENT) & (self.exponents <= MAX_EXPONENT)).all())

    def values(self, chunk: Chunk) -> Float32s:
        scales = np.ldexp(np.float32(1), self.exponents[chunk.blocks])
        decoded: Float32s = chunk.of(self.mantissas) * scales[:, None]
        return decoded


class Codec:
    """The bytes are all mantissas, then all exponents."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.layout = layout
        self.dtype = np.dtype(name)
        self.nbytes = layout.values * self.dtype.itemsize + layout.blocks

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

    def mantissas(self, chunk: Chunk, blocks: Float32s) -> memoryview:
        peak = np.abs(blocks).max(axis=1)
        if not np.isfinite(peak).all():
            raise FloatingPointError("the update holds NaN or infinity")
        floor = np.float32(self._largest * 2.0**MIN_EXPONENT)
        fraction, exponent = np.frexp(np.maximum(peak, floor))
        # The peak lands in the top half of the range, unless rounding would push it out.
        bits = self._largest.bit_length()
        exponent += (fraction * 2**bits >= self._largest + 0.5) - bits
        self._exponents[chunk.blocks] = kept = np.minimum(exponent, MAX_EXPONENT)
        scaled = blocks * np.ldexp(np.float32(1), -kept)[:, None]
        if exponent.max() > MAX_EXPONENT:
            np.clip(scaled, -self._largest, self._largest, out=scaled)
        return raw(np.rint(scaled, out=scaled).astype(self._dtype))

    def exponents(self) -> memoryview:
        return raw(self._exponents)
