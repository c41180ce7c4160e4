"""The way in: messages wait in the trust-ordered buffers, and parcels are spooled as they come."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import NamedTuple

from dflc_node.consensus.erasure import ErasureCode
from dflc_node.consensus.tally import Senders
from dflc_node.ledger.genesis import Genesis
from dflc_node.node.driver.executor import Workers
from dflc_node.node.driver.fair_queue import Buffers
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
GATHERING = 0.00005  # seconds for each peer, in which equal votes can arrive and be handled as one


class _Batch(NamedTuple):
    """What came in one frame, from one sender or from many."""

    messages: Sequence[Message]
    first: int
    senders: set[int]


class Inbox:
    def __init__(
        self,
        genesis: Genesis,
        payload_limit: int,
        store: BlobStore,
        workers: Workers,
        handle: Callable[[Senders, Message], None],
        handled: Callable[[], None],
    ) -> None:
        self._store = store
        self._workers = workers
        self._handle = handle
        self._handled = handled  # after each slice
        self.buffers: Buffers[Message] = Buffers(genesis.settings.ordering)
        self._batches: dict[int, _Batch] = {}  # by the identity of their messages
        self._unsorted = defaultdict[int, int](int)  # how many of those each peer was first to send
        self._senders: dict[Message, set[int]] = {}  # of each message in the buffers
        self._arrived = asyncio.Event()
        self._served = asyncio.Event()
        self.receiving: dict[int, Label] = {}  # the parcel that is coming from each peer
        self._limits: dict[type, int] = {Proposal: payload_limit, Repair: payload_limit}
        if genesis.settings.broadcast == "coded":
            self._limits = {Shard: ErasureCode(genesis.quorums).fragment_length(payload_limit)}

    async def run(self, load: float) -> None:
        """`load` is the number of peers, times the members that share each of this host's cores."""
        while True:
            if not self.buffers:
                await self._arrived.wait()
                if (pause := GATHERING * load) >= 0.001:
                    await asyncio.sleep(pause)
            self._sort()
            for _ in range(min(len(self.buffers), SLICE)):
                message = self.buffers.pop()
                self._handle(self._senders.pop(message), message)
            self._handled()
            self._served.set()
            if self.buffers:
                await asyncio.sleep(0)

    async def put(self, sender: int, messages: Sequence[Message]) -> None:
        """It returns once the sender may be read again."""
        if known := self._batches.get(id(messages)):
            known.senders.add(sender)
        elif messages:
            self._batches[id(messages)] = _Batch(messages, sender, {sender})
            self._unsorted[sender] += len(messages)
            self._arrived.set()
        while self.buffers.held[sender] + self._unsorted[sender] >= SENDER_BUDGET:
            self._served.clear()
            await self._served.wait()

    def _sort(self) -> None:
        """A message waits in its proposer's buffer, or without one in its first sender's."""
        for messages, first, senders in self._batches.values():
            for message in messages:
                if waiting := self._senders.get(message):
                    waiting |= senders
                else:
                    self._senders[message] = set(senders)
                    self.buffers.push(getattr(message, "proposer", first), first, 1, message)
        self._batches.clear()
        self._unsorted.clear()
        self._arrived.clear()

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
