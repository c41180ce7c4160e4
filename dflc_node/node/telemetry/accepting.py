"""Accepting HTTP connections, but never so many that the node runs out of file descriptors."""

import asyncio
import resource
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

MAX_CONNECTIONS = 256
_RETRY = 0.1  # seconds after a failed accept


def connection_limit() -> int:
    """An eighth of the descriptors at most. Peers, blobs and the task need the rest."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, descriptors // 8)


class Acceptor:
    """Keeps at most `limit` connections open. The one idle for longest gives way to a new one.

    It accepts one at a time. The event loop's own server takes a whole burst before any can be
    closed.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: dict[asyncio.Transport, socket.socket] = {}  # the least recently used first
        self._busy: set[asyncio.Transport] = set()

    async def run(
        self, listeners: Sequence[socket.socket], protocol: Callable[[], asyncio.Protocol]
    ) -> None:
        # Each listener may hold one more, between accepting it and closing another.
        room = max(self._limit - len(listeners), 1)
        try:
            async with asyncio.TaskGroup() as tasks:
                for listener in listeners:
                    tasks.create_task(self._accept(listener, protocol, room))
        finally:
            for listener in listeners:
                listener.close()

    @contextmanager
    def answering(self, transport: asyncio.Transport) -> Iterator[None]:
        """Mark a connection as in use while one of its requests is handled."""
        self._busy.add(transport)
        try:
            yield
        finally:
            self._busy.discard(transport)
            if transport in self._open:
                self._open[transport] = self._open.pop(transport)

    async def _accept(
        self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol], room: int
    ) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError:  # the client has left, or something else holds every descriptor
                await asyncio.sleep(_RETRY)
                continue
            try:
                transport, _ = await loop.connect_accepted_socket(protocol, client)
            except OSError:
                client.close()
                continue
            self._trim(room - 1)
            self._open[transport] = client
            await asyncio.sleep(0)  # an aborted transport closes its socket in the next iteration

    def _trim(self, count: int) -> None:
        # By the socket, since a closing transport keeps that for as long as its client won't read.
        self._open = {t: client for t, client in self._open.items() if client.fileno() >= 0}
        while len(self._open) > count:
            idlest = min(self._open, key=self._busy.__contains__)
            del self._open[idlest]
            idlest.abort()
