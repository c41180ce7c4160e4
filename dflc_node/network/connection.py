"""One TLS connection, as a stream of frames. TLS decrypts straight into the buffer that is read."""

import asyncio
import socket
import ssl
from typing import Self, cast

from dflc_node.network.addresses import Address
from dflc_node.wire import frames
from dflc_node.wire.blobs import Bytes

_SPARE = 4096  # bytes of room beyond what is waited for


class Connection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport
    process = b""  # the id of the process at the other end, once it has said so

    def __init__(self) -> None:
        self._buffer = memoryview(bytearray(_SPARE))
        self._start = self._end = 0  # of what has come, and is not yet read
        self._wanted = 0
        self._arrival: asyncio.Future[None] | None = None
        self._paused = False
        self._silent_beats = 0
        self._written = False  # since the last beat
        self._writable, self._lost = asyncio.Event(), asyncio.Event()
        self._writable.set()

    @classmethod
    async def dial(cls, address: Address, context: ssl.SSLContext) -> Self:
        """The host is resolved anew each time."""
        self, loop = cls(), asyncio.get_running_loop()
        await loop.create_connection(lambda: self, *address, ssl=context, server_hostname="")
        return self

    @classmethod
    async def accept(cls, client: socket.socket, context: ssl.SSLContext) -> Self:
        self, loop = cls(), asyncio.get_running_loop()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await loop.connect_accepted_socket(lambda: self, client, ssl=context)
        return self

    async def read(self, length: int) -> memoryview:
        """The bytes are valid until the next read."""
        if self._end - self._start < length:
            await self._fill(length)
        self._start += length
        return self._buffer[self._start - length : self._start]

    async def read_frame(self) -> memoryview:
        if self._end - self._start < frames.PREFIX:
            await self._fill(frames.PREFIX)
        self._start += frames.PREFIX
        length = int.from_bytes(self._buffer[self._start - frames.PREFIX : self._start])
        return await self.read(frames.checked_length(length))

    async def _fill(self, length: int) -> None:
        self._make_room(length + _SPARE)
        if self._paused:
            self._paused = False
            if not self._transport.is_closing():
                self._transport.resume_reading()
        if not self._lost.is_set():
            self._wanted, self._arrival = length, asyncio.get_running_loop().create_future()
            await self._arrival
        if self._end - self._start < length:
            raise EOFError

    def _make_room(self, size: int) -> None:
        """Move what is unread to the front of a buffer of at least that size."""
        unread = self._buffer[self._start : self._end]
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        self._buffer[: len(unread)] = unread
        self._start, self._end = 0, len(unread)

    def write(self, data: Bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(data)
            self._written = True

    def keep_alive(self) -> None:
        if not self._written:
            self.write(frames.HEARTBEAT)
        self._written = False

    async def drain(self) -> None:
        await self._writable.wait()
        if self._lost.is_set():
            raise EOFError

    @property
    def descriptor(self) -> int:
        return -1 if self._transport.is_closing() else self._descriptor

    @property
    def backlog(self) -> int:
        return 0 if self._transport.is_closing() else self._transport.get_write_buffer_size()

    def beat(self) -> int:
        """How many beats in a row this side has waited for bytes, and got none.

        Beats are counted, not seconds, so that a node that was itself frozen blames nobody.
        """
        self._silent_beats += bool(self._arrival and not self._arrival.done())
        return self._silent_beats

    def close(self) -> None:
        """Close once what was written has gone, or after a second if it does not."""
        self._transport.close()
        asyncio.get_running_loop().call_later(1, self.abort)

    async def finish(self) -> None:
        self.close()
        await self._lost.wait()

    def abort(self) -> None:
        self._transport.abort()

    # What the transport calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.tls: ssl.SSLObject = transport.get_extra_info("ssl_object")
        self.cipher: str = transport.get_extra_info("cipher")[0]
        self._descriptor: int = transport.get_extra_info("socket").fileno()

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._end == len(self._buffer):  # TLS hands over its last bytes even while paused
            self._make_room(len(self._buffer) + _SPARE)
        return self._buffer[self._end :]

    def buffer_updated(self, nbytes: int) -> None:
        self._end += nbytes
        self._silent_beats = 0
        if self._end == len(self._buffer) and not self._paused:
            self._paused = True
            self._transport.pause_reading()
        if self._end - self._start >= self._wanted:
            self._wake()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost.set()
        self._writable.set()
        self._wake()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)
