"""One TLS connection, as a stream of frames."""

import asyncio
import socket
import ssl
from typing import Self

from dflc_node.network.addresses import Address
from dflc_node.wire import frames
from dflc_node.wire.blobs import STRIPE, Bytes


class _Reader(asyncio.StreamReader):
    silent_beats = 0

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        self.silent_beats = 0
        super().feed_data(data)


class _Protocol(asyncio.StreamReaderProtocol):
    def connection_lost(self, exc: Exception | None) -> None:
        # uvloop may give a RuntimeError for a connection that broke.
        super().connection_lost(exc and ConnectionError(exc))


class Connection:
    def __init__(self) -> None:
        self._reader = _Reader(limit=STRIPE)
        self._protocol = _Protocol(self._reader)
        self._reading = False

    @classmethod
    async def dial(cls, address: Address, context: ssl.SSLContext) -> Self:
        """The host is resolved anew each time."""
        self, loop = cls(), asyncio.get_running_loop()
        transport, _ = await loop.create_connection(
            lambda: self._protocol, *address, ssl=context, server_hostname=""
        )
        return self._over(transport)

    @classmethod
    async def accept(cls, client: socket.socket, context: ssl.SSLContext) -> Self:
        self, loop = cls(), asyncio.get_running_loop()
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport, _ = await loop.connect_accepted_socket(
            lambda: self._protocol, client, ssl=context
        )
        return self._over(transport)

    def _over(self, transport: asyncio.Transport) -> Self:
        loop = asyncio.get_running_loop()
        self._writer = asyncio.StreamWriter(transport, self._protocol, self._reader, loop)
        self.tls: ssl.SSLObject = transport.get_extra_info("ssl_object")
        self.cipher: str = transport.get_extra_info("cipher")[0]
        self._descriptor: int = transport.get_extra_info("socket").fileno()
        return self

    async def read(self, length: int) -> bytes:
        self._reading = True
        try:
            return await self._reader.readexactly(length)
        finally:
            self._reading = False

    async def read_frame(self) -> bytes:
        return await self.read(
            frames.checked_length(int.from_bytes(await self.read(frames.PREFIX)))
        )

    def write(self, data: Bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def drain(self) -> None:
        await self._writer.drain()

    @property
    def descriptor(self) -> int:
        return -1 if self._writer.is_closing() else self._descriptor

    @property
    def backlog(self) -> int:
        return 0 if self._writer.is_closing() else self._writer.transport.get_write_buffer_size()

    def beat(self) -> int:
        """How many beats in a row this side has waited for bytes, and got none.

        Beats are counted, not seconds, so that a node that was itself frozen blames nobody.
        """
        self._reader.silent_beats += self._reading
        return self._reader.silent_beats

    def close(self) -> None:
        """Close once what was written has gone, or after a second if it does not."""
        self._writer.close()
        asyncio.get_running_loop().call_later(1, self.abort)

    async def finish(self) -> None:
        self.close()
        await self._writer.wait_closed()

    def abort(self) -> None:
        self._writer.transport.abort()
