"""The payload spool and the checkpoints' content: one folder of files, each named by its digest."""

import os
import weakref
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import count
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import BinaryIO

from dflc_node.errors import DamageError
from dflc_node.storage.files import disk_errors, sync, written
from dflc_node.wire.blobs import STRIPE, Blob, Bytes, Digester, digest_of

_drafts = count()


class _Spooled(Blob):
    """A blob in a draft file, which goes with this object unless it is kept."""

    __slots__ = ("draft",)
    draft: Path | None


class BlobWriter:
    """Takes a blob piece by piece. Up to a stripe stays in memory; more goes to a draft file."""

    def __init__(self, folder: Path) -> None:
        self._draft = folder / f"draft-{os.getpid()}-{next(_drafts)}"
        self._digester = Digester()
        self._start = bytearray()
        self._file: BinaryIO | None = None

    def write(self, piece: Bytes) -> None:
        self._digester.update(piece)
        if self._digester.length <= STRIPE:
            self._start += piece
            return
        with disk_errors(self._draft.parent):
            if self._file is None:
                self._file = self._draft.open("w+b")
                self._abandon = weakref.finalize(self, _discard, self._file, self._draft)
                self._file.write(self._start)
            self._file.write(piece)

    def finish(self) -> Blob:
        if self._file is None:
            return Blob(bytes(self._start), self._digester.digest())
        with disk_errors(self._draft.parent), self._file:
            self._file.flush()
            blob = _Spooled(_mapped(self._file), self._digester.digest())
        written.add(len(blob))
        blob.draft = self._draft
        self._abandon.detach()
        weakref.finalize(blob, self._draft.unlink, missing_ok=True)
        return blob


class BlobStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._kept: set[bytes] = set()  # known to be whole and durable

    def writer(self) -> BlobWriter:
        return BlobWriter(self.folder)

    def make(self, pieces: Iterable[Bytes]) -> Blob:
        writer = self.writer()
        for piece in pieces:
            writer.write(piece)
        return writer.finish()

    def path(self, digest: bytes) -> Path:
        return self.folder / digest.hex()

    def keep(self, blobs: Iterable[Blob]) -> None:
        """Make these durable."""
        new = {blob.digest: blob for blob in blobs if blob.digest not in self._kept}
        for digest, blob in new.items():
            if isinstance(blob, _Spooled) and blob.draft:
                draft, blob.draft = blob.draft, None
            else:
                draft = self.folder / "draft"
                written.add(draft.write_bytes(blob.data))
            sync(draft)
            draft.replace(self.path(digest))
        if new:
            sync(self.folder)
            self._kept.update(new)

    def load(self, digest: bytes) -> Blob:
        """Read a blob from an earlier run, and check it."""
        blob = read_blob(self.path(digest), digest)
        self._kept.add(digest)
        return blob

    def prune(self, needed: Collection[bytes]) -> None:
        for digest in self._kept.difference(needed):
            self._kept.remove(digest)
            self.path(digest).unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove what an earlier run left, and this one has not loaded."""
        for path in set(self.folder.iterdir()).difference(map(self.path, self._kept)):
            path.unlink()


def read_blob(path: Path, digest: bytes) -> Blob:
    try:
        with path.open("rb") as file:
            blob = Blob(_mapped(file), digest)
    except FileNotFoundError:
        raise DamageError(f"{path} is missing") from None
    if digest_of([blob.data]) != digest:
        raise DamageError(f"{path} does not match its hash")
    return blob


def _mapped(file: BinaryIO) -> Bytes:
    if os.fstat(file.fileno()).st_size <= STRIPE:
        return file.read()
    return memoryview(mmap(file.fileno(), 0, access=ACCESS_READ))


def _discard(file: BinaryIO, path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # the disk may be full
        file.close()
