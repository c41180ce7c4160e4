"""A k-of-N erasure code over stripes. Fragment i is piece i of every stripe, end to end."""

from collections.abc import Iterator, Mapping

import zfec

from dflc_node.wire.blobs import STRIPE, Blob, Bytes, cut
from dflc_node.wire.quorums import Quorums


class ErasureCode:
    def __init__(self, quorums: Quorums) -> None:
        self._k, self._n = quorums.fragments, quorums.nodes

    def fragment_length(self, length: int) -> int:
        whole, rest = divmod(length, STRIPE)
        return whole * self._piece(STRIPE) + self._piece(rest)

    def fragment(self, payload: Blob, index: int) -> Iterator[Bytes]:
        encoder = zfec.Encoder(self._k, self._n)
        for stripe in cut(payload.data):
            size = self._piece(len(stripe))
            pieces = (stripe[i * size : (i + 1) * size] for i in range(self._k))
            padded = tuple(p if len(p) == size else bytes(p).ljust(size, b"\0") for p in pieces)
            yield encoder.encode(padded, (index,))[0]

    def decode(self, fragments: Mapping[int, Blob], length: int) -> Iterator[Bytes]:
        """The payload, if the k fragments are right. The caller checks that."""
        # zfec trusts its caller: a repeated index hangs it, and a wrong one gives garbage.
        if len(fragments) != self._k or not all(
            0 <= index < self._n and len(blob) == self.fragment_length(length)
            for index, blob in fragments.items()
        ):
            raise ValueError(f"decoding needs {self._k} fragments of the right length")
        decoder = zfec.Decoder(self._k, self._n)
        columns = [cut(blob.data, self._piece(STRIPE)) for blob in fragments.values()]
        for start, pieces in zip(range(0, length, STRIPE), zip(*columns, strict=True), strict=True):
            stripe = b"".join(decoder.decode(list(pieces), list(fragments)))
            yield memoryview(stripe)[: min(STRIPE, length - start)]

    def _piece(self, stripe: int) -> int:
        return -(-stripe // self._k)
