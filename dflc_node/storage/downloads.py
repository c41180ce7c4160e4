"""A blob that is fetched from peers, as a file that fills in any order."""

from contextlib import suppress
from functools import partial
from itertools import starmap

from blake3 import blake3

from dflc_node.storage.blobs import BlobStore
from dflc_node.storage.files import disk_errors, written
from dflc_node.wire.blobs import STRIPE, Blob, Bytes, cut


class Download:
    """A blob that arrives stripe by stripe, in any order. A later run takes it up where it is."""

    def __init__(self, store: BlobStore, digest: bytes, index: bytes) -> None:
        """The caller has checked the index against the digest."""
        self._store, self._digest = store, digest
        self._path = store.partial_path(digest)
        self._hashes = [bytes(each) for each in cut(memoryview(index)[8:], 32)]
        self.stripes = len(self._hashes)
        self.missing = set(range(self.stripes))
        with disk_errors(store.folder), self._path.open("a+b") as file:
            file.seek(0)
            for number, stripe in enumerate(iter(partial(file.read, STRIPE), b"")):
                if self._is_right(number, stripe):
                    self.missing.remove(number)
            file.truncate(int.from_bytes(index[:8]))

    def write(self, first: int, count: int, data: memoryview) -> bool:
        """From any thread. False, and nothing is written, unless these are the right stripes."""
        stripes = dict(enumerate(cut(data), first))
        if len(stripes) != count or not all(starmap(self._is_right, stripes.items())):
            return False
        if not self.missing.isdisjoint(stripes):
            gone = suppress(FileNotFoundError)  # the transfer has ended meanwhile
            with disk_errors(self._store.folder), gone, self._path.open("r+b") as file:
                file.seek(first * STRIPE)
                written.add(file.write(data))
            self.missing.difference_update(stripes)
        return True

    def finish(self) -> Blob:
        with disk_errors(self._store.folder), self._path.open("rb") as file:
            draft = self._path.rename(self._store.draft_path())
            return self._store.spooled(file, draft, self._digest)

    def _is_right(self, number: int, stripe: Bytes) -> bool:
        return self._hashes[number : number + 1] == [blake3(stripe).digest()]
