"""The payload spool and the checkpoints' content: one folder of files, each named by its digest."""

import os
import weakref
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from mmap import ACCESS_READ, MADV_DONTNEED, mmap
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from dflc_node.errors import DamageError, MissingError
from dflc_node.storage.files import disk_errors, sync, written
from dflc_node.storage.syncing import Syncer
from dflc_node.wire.blobs import STRIPE, Blob, Bytes, Digester, digest_of

_drafts = count()


class _Spooled(Blob):
    """A blob in a draft file, which goes with this object unless it is kept."""

    __slots__ = ("draft",)
    draft: Path | None


class BlobWriter:
    """Takes a blob piece by piece. Up to a stripe stays in memory; more goes to a draft file."""

    def __init__(self, store: "BlobStore") -> None:
        self._store = store
        self._digester = Digester()
        self._start: list[bytes] = []
        self._file: BinaryIO | None = None

    def write(self, piece: Bytes) -> None:
        self._digester.update(piece)
        if self._digester.length <= STRIPE:
            self._start.append(bytes(piece))
            return
        with disk_errors(self._store.folder):
            if self._file is None:
                self._draft = self._store.draft_path()
                self._file = self._draft.open("w+b")
                self._abandon = weakref.finalize(self, _discard, self._file, self._draft)
                self._file.writelines(self._start)
            self._file.write(piece)

    def finish(self) -> Blob:
        if self._file is None:
            return Blob(b"".join(self._start), self._digester.digest())
        with disk_errors(self._store.folder), self._file:
            self._file.flush()
            blob = self._store.spooled(self._file, self._draft, self._digester.digest())
        written.add(len(blob))
        self._abandon.detach()
        return blob


class BlobStore:
    def __init__(self, folder: Path, syncer: Syncer | None = None) -> None:
        self.folder = folder
        self._syncer = syncer or Syncer()
        self._kept: set[bytes] = set()  # known to be whole and durable
        self._ahead: set[bytes] = set()  # kept for a checkpoint that is yet to be committed
        self._keeping = Lock()
        self._maps = weakref.WeakValueDictionary[int, mmap]()

    def writer(self) -> BlobWriter:
        return BlobWriter(self)

    def make(self, pieces: Iterable[Bytes]) -> Blob:
        writer = self.writer()
        for piece in pieces:
            writer.write(piece)
        return writer.finish()

    def path(self, digest: bytes) -> str:
        return f"{self.folder}/{digest.hex()}"

    def keep(self, blobs: Collection[Blob]) -> None:
        """Make these durable."""
        if self.holds(blob.digest for blob in blobs):
            return
        with self._keeping:
            new = {blob.digest: blob for blob in blobs if blob.digest not in self._kept}
            paths = [self._place(blob) for blob in new.values()]
            if paths and not self._syncer.in_memory:
                self._syncer.together([partial(sync, path) for path in (*paths, str(self.folder))])
            self._kept.update(new)

    def holds(self, digests: Iterable[bytes]) -> bool:
        return self._kept.issuperset(digests)

    def keep_ahead(self, blobs: Collection[Blob]) -> None:
        """From any thread, so that the commit of a checkpoint has only its record left to sync."""
        self._ahead = {blob.digest for blob in blobs}
        with disk_errors(self.folder):
            self.keep(blobs)

    def _place(self, blob: Blob) -> str:
        draft: Path | str = f"{self.folder}/draft"
        if isinstance(blob, _Spooled) and blob.draft:
            draft, blob.draft = blob.draft, None
        else:
            with open(draft, "wb", 8192) as file:
                written.add(file.write(blob.data))
        os.replace(draft, path := self.path(blob.digest))
        return path

    def load(self, digest: bytes) -> Blob:
        """Read a blob from an earlier run, and check it."""
        return self.adopt(read_blob(Path(self.path(digest)), digest))

    def adopt(self, blob: Blob) -> Blob:
        """Take charge of a blob that was read from this folder."""
        self.watched(blob)
        self._kept.add(blob.digest)
        self.unmap()
        return blob

    def watched(self, blob: Blob) -> Blob:
        if isinstance(mapping := blob.data.obj, mmap):
            self._maps[id(mapping)] = mapping
        return blob

    def unmap(self) -> None:
        """Hand the pages that were read back to the page cache. Reading maps them again."""
        for reference in self._maps.valuerefs():
            if (mapping := reference()) is not None:
                mapping.madvise(MADV_DONTNEED)

    def prune(self, needed: Collection[bytes]) -> None:
        """It leaves them for next time, if blobs are being kept just now."""
        if self._keeping.acquire(blocking=False):
            try:
                for digest in self._kept.difference(needed, self._ahead):
                    self._kept.remove(digest)
                    with suppress(FileNotFoundError):
                        os.unlink(self.path(digest))
            finally:
                self._keeping.release()

    def sweep(self, pattern: str) -> None:
        """Remove the files of that pattern which this run has neither loaded nor kept."""
        with self._keeping:
            names = {digest.hex() for digest in self._kept}
            for path in self.folder.glob(pattern):
                if path.name not in names:
                    path.unlink(missing_ok=True)

    def drop_downloads(self, wanted: Collection[bytes] = ()) -> None:
        """Remove the unfinished downloads of all other blobs."""
        with disk_errors(self.folder):
            for path in set(self.folder.glob("partial-*")) - set(map(self.partial_path, wanted)):
                path.unlink(missing_ok=True)

    def partial_path(self, digest: bytes) -> Path:
        return self.folder / f"partial-{digest.hex()}"

    def draft_path(self) -> Path:
        return self.folder / f"draft-{os.getpid()}-{next(_drafts)}"

    def spooled(self, file: BinaryIO, draft: Path, digest: bytes) -> Blob:
        """The blob in a draft file, which goes with it unless it is kept."""
        blob = _Spooled(_mapped(file), digest)
        blob.draft = draft
        weakref.finalize(blob, draft.unlink, missing_ok=True)
        return self.watched(blob)


def read_blob(path: Path, digest: bytes) -> Blob:
    try:
        with path.open("rb") as file:
            return check_blob(file, digest)
    except FileNotFoundError:
        raise MissingError(f"{path} is missing") from None


def check_blob(file: BinaryIO, digest: bytes) -> Blob:
    blob = Blob(_mapped(file), digest)
    if digest_of([blob.data]) != digest:
        raise DamageError(f"{file.name} does not match its hash")
    return blob


def _mapped(file: BinaryIO) -> Bytes:
    if os.fstat(file.fileno()).st_size <= STRIPE:
        return file.read()
    return memoryview(mmap(file.fileno(), 0, access=ACCESS_READ))


def _discard(file: BinaryIO, path: Path) -> None:
    path.unlink(missing_ok=True)
    with suppress(OSError):  # the disk may be full
        file.close()
