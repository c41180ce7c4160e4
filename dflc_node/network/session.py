"""A pair of connections to one peer, votes and bulk, which live and die together."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from time import monotonic
from typing import NamedTuple, Protocol

from dflc_node.network.connection import Connection
from dflc_node.network.token_bucket import TokenBucket
from dflc_node.wire import frames
from dflc_node.wire.blobs import STRIPE, cut
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import BulkHeader, BulkMessage, Instance, Signed

CLOSED = "the connection closed"
PIECE = 4 * STRIPE  # bytes of a bulk message that are read, and then stored, at a time
MAX_BACKLOG = 4 * 2**20  # bytes of votes that a peer may leave unread

Pair = tuple[Connection, Connection]  # votes, bulk


class Listener(Protocol):
    """The node, as the network sees it. While a call to it waits, that peer is not read.

    It need not read the stripes of a bulk message that it does not want.
    """

    def connected(self, peer: int, cipher: str) -> None: ...
    def disconnected(self, peer: int, reason: str) -> None: ...
    def fault(self, peer: int, fault: Fault, detail: str = "") -> None: ...
    async def frame(self, peer: int, frame: bytes) -> int:
        """Take a frame of the vote connection, and return how many messages it held."""

    async def bulk_message(
        self, peer: int, head: BulkHeader, length: int, stripes: AsyncIterator[memoryview]
    ) -> bool:
        """Return whether the node asked for it, so that it is not held against the peer."""


class Account(NamedTuple):
    """What is held against one peer, across its sessions."""

    messages: TokenBucket
    bulk: TokenBucket
    sessions: TokenBucket


class Traffic:
    sent = 0
    received = 0


class Session:
    def __init__(
        self,
        peer: int,
        connections: Pair,
        account: Account,
        listener: Listener,
        traffic: Traffic,
    ) -> None:
        self._peer = peer
        self.votes, self.bulk = connections
        self._account = account
        self._listener = listener
        self._traffic = traffic
        self._bulks: deque[BulkMessage] = deque()
        self._bulk_queued = asyncio.Event()
        self.idle = asyncio.Event()  # no bulk message is waiting or under way
        self.idle.set()
        self.heard_at = monotonic()  # the peer was alive within the heartbeat before this

    async def run(self, beat: float, patience: float) -> str:
        """Serve until the session breaks, and return why it did."""
        parts = self._read_control(), self._read_bulk(), self._write_bulk()
        tasks = [asyncio.create_task(part) for part in (*parts, self._beat(beat, patience))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
        except FaultError as error:
            self._listener.fault(self._peer, error.fault, str(error))
            return "it broke the framing"
        except (OSError, EOFError):
            return CLOSED
        finally:
            for task in tasks:
                task.cancel()
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
            self.votes.abort()
            self.bulk.abort()
            self._bulks.clear()
            self.idle.set()

    @property
    def ended(self) -> bool:
        return self.votes.descriptor < 0

    def write(self, framed: bytes) -> None:
        self._traffic.sent += len(framed)
        self.votes.write(framed)

    def queue(self, bulk_message: BulkMessage) -> None:
        self._bulks.append(bulk_message)
        self._bulk_queued.set()
        self.idle.clear()

    def retire(self, oldest_live: int) -> None:
        """Drop what waits of older rounds. A peer that needed it will catch up instead."""
        self._bulks = deque(
            bulk_message
            for bulk_message in self._bulks
            if not isinstance(bulk_message.head, Instance | Signed)
            or bulk_message.head.round >= oldest_live
        )

    async def _write_bulk(self) -> str:
        while True:
            await self._bulk_queued.wait()
            while self._bulks:
                await self._write_one(self._bulks.popleft())
            self._bulk_queued.clear()
            self.idle.set()

    async def _write_one(self, bulk_message: BulkMessage) -> None:
        head = frames.frame((bulk_message.head, len(bulk_message.body)))
        if not len(bulk_message.body):
            self.bulk.write(head)
        for stripe in cut(bulk_message.body.data):
            self.bulk.write(head + stripe if head else stripe)  # one packet, and one wake-up
            self._traffic.sent += len(head) + len(stripe)
            head = b""
            await asyncio.sleep(0)  # encrypting takes a while, and votes come first
            await self.bulk.drain()

    async def _read_control(self) -> str:
        while True:
            frame = await self.votes.read_frame()
            self._traffic.received += len(frame)
            count = await self._listener.frame(self._peer, bytes(frame)) if frame else 0
            await self._charge(self._account.messages, 1 + max(count, len(frame) // 256))

    async def _read_bulk(self) -> str:
        while True:
            if frame := await self.bulk.read_frame():
                head, length = frames.decode(frames.BULK_HEADER, frame)
                stripes = self._stripes(length)
                if await self._listener.bulk_message(self._peer, head, length, stripes):
                    continue
                async for unwanted in stripes:
                    await self._charge(self._account.bulk, len(unwanted))
                if isinstance(head, Instance | Signed):
                    await self._charge(self._account.bulk, length)
            await self._charge(self._account.messages, 10)

    async def _stripes(self, length: int) -> AsyncIterator[memoryview]:
        for start in range(0, length, PIECE):
            stripe = await self.bulk.read(min(PIECE, length - start))
            self._traffic.received += len(stripe)
            yield stripe

    async def _charge(self, budget: TokenBucket, amount: int) -> None:
        if pause := budget.spend(amount):
            self._listener.fault(self._peer, Fault.FLOOD)
            await asyncio.sleep(max(pause, 0.05))

    async def _beat(self, interval: float, patience: float) -> str:
        # A peer that has written skips a beat, so it may be silent for two.
        patience = max(patience, 4 * interval)
        while True:
            await asyncio.sleep(interval)
            if (silent := self.votes.beat()) == 1:
                self.heard_at = monotonic()
            if max(silent, self.bulk.beat()) * interval >= patience:
                return f"nothing came from it for {patience:.3g} s"
            if self.votes.backlog > MAX_BACKLOG:
                return "it does not read what it is sent"
            self.votes.keep_alive()
            if self.idle.is_set() and not self.bulk.backlog:
                self.bulk.keep_alive()
