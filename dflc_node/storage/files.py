"""Writes that survive a power cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

from dflc_node.errors import DiskError


class _Written:
    """The bytes of blobs and records that this process has written."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self.count += count


written = _Written()


def sync(path: Path | str) -> None:
    """Make a file's content, or a directory's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def create(path: Path, data: bytes | memoryview, *, private: bool = False) -> None:
    """Write a new file. A private one is never readable by others, even for a moment."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with os.fdopen(os.open(path, flags, 0o600 if private else 0o666), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace(path: Path, data: bytes, *, private: bool = False) -> None:
    """Leave either the old content or the new, never a mixture."""
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    create(draft, data, private=private)
    draft.replace(path)
    sync(path.parent)


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """A failed write is fatal: after a failed fsync nobody knows what the disk holds."""
    try:
        yield
    except OSError as error:
        raise DiskError(
            f"cannot write to {folder}: {error.strerror}; free or mend the disk, then run again"
        ) from error
