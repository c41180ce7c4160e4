"""Bulk bytes, named by their digest: payloads, erasure fragments, models."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from blake3 import blake3

STRIPE = 256 * 1024
Bytes: TypeAlias = bytes | memoryview


class Blob:
    """Immutable bytes, in memory or mapped from a file, with their digest."""

    __slots__ = ("__weakref__", "data", "digest")

    def __init__(self, data: Bytes, digest: bytes) -> None:
        self.data = memoryview(data)
        self.digest = digest

    def __len__(self) -> int:
        return len(self.data)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Blob({len(self)} bytes, {self.digest.hex()[:8]})"


MakeBlob: TypeAlias = Callable[[Iterable[Bytes]], Blob]
"""Joins pieces into a blob. The daemon's goes through a file, so big blobs cost no memory."""


class Digester:
    """BLAKE3(tag, length, stripe hashes) of bytes that arrive in pieces of any size."""

    def __init__(self) -> None:
        self.length = 0
        self._hashes = bytearray()
        self._stripe = blake3()

    def update(self, piece: Bytes) -> None:
        rest = memoryview(piece)
        while rest:
            part = rest[: STRIPE - self.length % STRIPE]
            self._stripe.update(part)
            self.length += len(part)
            rest = rest[len(part) :]
            if self.length % STRIPE == 0:
                self._hashes += self._stripe.digest()
                self._stripe.reset()

    def index(self) -> bytes:
        """The length in 8 bytes, and each stripe's hash. With it, stripes are checked singly."""
        last = self._stripe.digest() if self.length % STRIPE else b""
        return self.length.to_bytes(8) + self._hashes + last

    def digest(self) -> bytes:
        return digest_of_index(self.index())


def digest_of_index(index: Bytes) -> bytes:
    return tagged_hash(b"blob", index)


def tagged_hash(tag: bytes, data: Bytes) -> bytes:
    """A hash that cannot collide with one made for another purpose."""
    return blake3(b"dflc/" + tag + b"\0").update(data).digest()


def digest_of(pieces: Iterable[Bytes]) -> bytes:
    digester = Digester()
    for piece in pieces:
        digester.update(piece)
    return digester.digest()


def in_memory(pieces: Iterable[Bytes]) -> Blob:
    # A producer may reuse its buffer for the next piece, so each is copied as it comes.
    data = b"".join(map(bytes, pieces))
    return Blob(data, digest_of([data]))


def cut(data: memoryview, size: int = STRIPE) -> Iterator[memoryview]:
    return (data[start : start + size] for start in range(0, len(data), size))
