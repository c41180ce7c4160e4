"""A Merkle tree over the digests of a payload's fragments."""

from collections.abc import Sequence

from dflc_node.wire.blobs import tagged_hash


class MerkleTree:
    def __init__(self, leaves: Sequence[bytes], length: int) -> None:
        width = 1 << (len(leaves) - 1).bit_length()
        level = [_leaf(leaf) for leaf in leaves] + [bytes(32)] * (width - len(leaves))
        self._levels = []
        while len(level) > 1:
            self._levels.append(level)
            level = [_inner(*level[i : i + 2]) for i in range(0, len(level), 2)]
        self.root = _root(level[0], length)

    def path(self, index: int) -> tuple[bytes, ...]:
        return tuple(level[(index >> height) ^ 1] for height, level in enumerate(self._levels))


def root_from(leaf: bytes, index: int, path: Sequence[bytes], length: int) -> bytes:
    node = _leaf(leaf)
    for height, sibling in enumerate(path):
        node = _inner(sibling, node) if index >> height & 1 else _inner(node, sibling)
    return _root(node, length)


def _leaf(digest: bytes) -> bytes:
    return tagged_hash(b"merkle-leaf", digest)


def _inner(left: bytes, right: bytes) -> bytes:
    return tagged_hash(b"merkle-inner", left + right)


def _root(top: bytes, length: int) -> bytes:
    # Fragments are padded, so without the length one root would stand for several payloads.
    return tagged_hash(b"merkle-root", length.to_bytes(8) + top)
