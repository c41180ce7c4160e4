"""Writes that survive a power cut."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def is_in_memory(folder: Path) -> bool:
    """Whether it is on tmpfs, where no write waits for a device."""
    device = folder.stat().st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}".encode()
    with suppress(OSError):
        mounts = Path("/proc/self/mountinfo").read_bytes().splitlines()
        return any(line.split()[2] == wanted and b" - tmpfs " in line for line in mounts)
    return False


@contextmanager
def drafted(target: Path, *, private: bool = False) -> Iterator[Path]:
    """An empty file to fill. It takes the target's place only if all goes well."""
    draft = target.with_name(f".{target.name}.draft")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        mode = draft.stat().st_mode
        yield draft
        draft.chmod(mode)  # a library may have put a file of its own there
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


def is_draft(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == ".draft"


def create(path: Path, data: bytes | memoryview, *, private: bool = False) -> None:
    """Write a new file. A private one is never readable by others, even for a moment."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with os.fdopen(os.open(path, flags, 0o600 if private else 0o666), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace(path: Path, data: bytes | memoryview, *, private: bool = False) -> None:
    """Leave either the old content or the new, never a mixture."""
    with drafted(path, private=private) as draft:
        draft.write_bytes(data)


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """A failed write is fatal: after a failed fsync nobody knows what the disk holds."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise DiskError(
                "this node has run out of file descriptors; raise `ulimit -n`, then run again"
            ) from error
        raise DiskError(
            f"cannot write to {folder}: {error.strerror}; free or mend the disk, then run again"
        ) from error
