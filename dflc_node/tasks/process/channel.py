"""Messages over a Unix socket, with open files attached so that large data need no copy."""

import mmap
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dflc_node.wire.blobs import Bytes

_HEADER, _MAX_FILES = 8, 4


def send(channel: socket.socket, message: bytes, files: Sequence[int] = ()) -> None:
    data = len(message).to_bytes(_HEADER) + message
    if rest := data[socket.send_fds(channel, [data], files) :]:
        channel.sendall(rest)


def receive(channel: socket.socket) -> tuple[bytes, list[int]]:
    """Raise ConnectionError if the other end has gone."""
    start, files, *_ = socket.recv_fds(channel, _HEADER, _MAX_FILES)
    for file in files:
        os.set_inheritable(file, False)
    length = int.from_bytes(start + _read(channel, _HEADER - len(start)))
    return _read(channel, length), files


def _read(channel: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (more := channel.recv(length - len(data), socket.MSG_WAITALL)):
            raise ConnectionError("the other process has gone")
        data += more
    return data


def shared_memory(size: int) -> int:
    """A file of zeros in memory. It has no name, so nothing is left of it after a crash."""
    os.ftruncate(file := os.memfd_create("dflc"), size)
    return file


@contextmanager
def file_of(data: Bytes, stored: Path | None = None) -> Iterator[int]:
    """A file with these bytes: the one that they are stored in, or else a copy in memory."""
    with ExitStack() as opened:
        file = None
        with suppress(FileNotFoundError):  # it has just been pruned
            file = opened.enter_context(stored.open("rb", 0)).fileno() if stored else None
        if file is None:
            copy = opened.enter_context(os.fdopen(file := shared_memory(0), "wb"))
            copy.write(data)
            copy.flush()
        yield file


def take_mapped(file: int, access: int = mmap.ACCESS_READ) -> memoryview:
    """Map a file that came with a message, and close it."""
    try:
        return memoryview(mmap.mmap(file, 0, access=access) if os.fstat(file).st_size else b"")
    finally:
        os.close(file)
