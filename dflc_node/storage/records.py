"""An append-only file of checksummed records, as used by the journal and the ledger.

The first line names the kind of file and its format version. A record is a 24-byte head (a marker,
the body's length and checksum, and a checksum of those and of the record's offset) and the body.
One append is one record and one fsync, so a crash can spoil the last record and no other.
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from mmap import ACCESS_READ, mmap
from pathlib import Path

from blake3 import blake3

from dflc_node.errors import check_format
from dflc_node.storage import files

FORMAT = 2
_MARKER = b"\xd1\xf1\xc0\xde"
_HEAD = struct.Struct(">4sQ8sI")


class Tail(Enum):
    """What follows the last good record."""

    CLEAN = "nothing"
    UNFINISHED = "a record that is being written, or was when the node stopped"
    TORN = "a last record with a wrong checksum"
    DAMAGED = "a wrong checksum before the last record"
    HEADLESS = "a damaged first line"
    MISSING = "gone missing"

    @property
    def is_damage(self) -> bool:
        """Whether no crash could have left it."""
        return self in (Tail.DAMAGED, Tail.HEADLESS, Tail.MISSING)


def preamble(kind: str) -> bytes:
    return f"dflc {kind} {FORMAT}\n".encode()


class RecordReader:
    """The file as it was when opened. `end` and `tail` are set once `scan` has finished."""

    def __init__(self, path: Path, kind: str) -> None:
        self.data: bytes | mmap = b""
        self.end, self.tail, self.format = 0, Tail.MISSING, 0
        with suppress(FileNotFoundError), path.open("rb") as file:
            self.tail = Tail.HEADLESS
            if line := file.readline(40):
                self.data = mmap(file.fileno(), 0, access=ACCESS_READ)
            if first_line := re.fullmatch(rf"dflc {kind} (\d+)\n".encode(), line):
                self.format = int(first_line[1])
                check_format(path, self.format, FORMAT)
                self.end, self.tail = first_line.end(), Tail.CLEAN

    def scan(self) -> Iterator[tuple[int, bytes]]:
        """Each good record's offset and body, up to the first that is not good."""
        while self.tail is Tail.CLEAN and self.end < len(self.data):
            body = self.read(self.end)
            if isinstance(body, Tail):
                self.tail = Tail.DAMAGED if any(self.salvage()) else body
                return
            yield self.end, body
            self.end += _HEAD.size + len(body)

    def salvage(self) -> Iterator[bytes]:
        """The body of each good record beyond the place where `scan` stopped."""
        offset = self.end
        while (offset := self.data.find(_MARKER, offset + 1)) >= 0:
            if isinstance(body := self.read(offset), bytes):
                yield body

    def read(self, offset: int) -> bytes | Tail:
        start = offset + _HEAD.size
        if start > len(self.data):
            return Tail.UNFINISHED
        _, length, checksum, _ = _HEAD.unpack_from(self.data, offset)
        if self.data[offset:start] != _head(offset, length, checksum):
            return Tail.TORN
        if start + length > len(self.data):
            return Tail.UNFINISHED
        body = self.data[start : start + length]
        return body if _checksum(body) == checksum else Tail.TORN


class RecordWriter:
    def __init__(self, path: Path, end: int) -> None:
        """Go on after the last good record, dropping what follows it."""
        self._file = path.open("r+b")
        self._file.truncate(end)
        self._file.seek(end)
        self._end = end

    def append(self, body: bytes) -> int:
        """Return the record's offset, once it is durable."""
        offset = self._end
        self._end += self._file.write(_head(offset, len(body), _checksum(body)) + body)
        self.sync()
        files.written.add(self._end - offset)
        return offset

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _checksum(body: bytes) -> bytes:
    return blake3(body).digest(8)


def _head(offset: int, length: int, checksum: bytes) -> bytes:
    return _HEAD.pack(
        _MARKER, length, checksum, zlib.crc32(b"%d %d " % (offset, length) + checksum)
    )
