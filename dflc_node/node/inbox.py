"""The way in: messages wait in the trust-ordered buffers, and parcels are spooled as they come."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial

from dflc_node.consensus.buffers import Buffers
from dflc_node.consensus.erasure import ErasureCode
from dflc_node.ledger.genesis import Genesis
from dflc_node.node.workers import Workers
from dflc_node.storage.blobs import BlobStore
from dflc_node.wire import frames
from dflc_node.wire.messages import (
    Label,
    Message,
    Parcel,
    Proposal,
    Repair,
    Shard,
)

SENDER_BUDGET = 256  # messages that one sender may have waiting before it is no longer read
SLICE = 200  # messages handled before the sockets get a turn


class Inbox:
    def __init__(
        self,
        genesis: Genesis,
        payload_limit: int,
        store: BlobStore,
        workers: Workers,
        handle: Callable[[int, Message], None],
        handled: Callable[[], None],
    ) -> None:
        self._store = store
        self._workers = workers
        self._handle = handle
        self._handled = handled  # after each slice
        self.buffers: Buffers[Message] = Buffers(genesis.settings.ordering)
        self._arrived = asyncio.Event()
        self._served = asyncio.Event()
        self.receiving: dict[int, Label] = {}  # the parcel that is coming from each peer
        self._limits: dict[type, int] = {Proposal: payload_limit, Repair: payload_limit}
        if genesis.settings.broadcast == "coded":
            self._limits = {Shard: ErasureCode(genesis.quorums).fragment_length(payload_limit)}

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            for _ in range(min(len(self.buffers), SLICE)):
                self._handle(*self.buffers.pop())
            self._handled()
            self._served.set()
            if self.buffers:
                await asyncio.sleep(0)
            else:
                self._arrived.clear()

    async def put(self, sender: int, messages: Iterable[Message]) -> None:
        """A message waits in its proposer's buffer, or without one in its sender's."""
        held, push = self.buffers.held, self.buffers.push
        for message in messages:
            while held[sender] >= SENDER_BUDGET:
                self._arrived.set()
                self._served.clear()
                await self._served.wait()
            push(getattr(message, "proposer", sender), sender, 1, message)
        self._arrived.set()

    def check_length(self, label: Label, length: int) -> None:
        frames.checked_length(length, self._limits.get(type(label), 0))

    async def spool(self, sender: int, label: Label, stripes: AsyncIterator[memoryview]) -> Parcel:
        """The next stripe is read only when the last is stored, so reading follows trust too."""
        writer, proposer = self._store.writer(), getattr(label, "proposer", sender)
        self.receiving[sender] = label
        try:
            async for stripe in stripes:
                await self._workers.run(proposer, len(stripe), partial(writer.write, stripe))
        finally:
            self.receiving.pop(sender, None)
        return Parcel(label, writer.finish())
