"""Between the network and the driver: decoding frames, and spooling payloads as they arrive."""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial

from dflc_node.consensus.erasure import ErasureCode
from dflc_node.ledger.genesis import Genesis
from dflc_node.network.session import CLOSED
from dflc_node.node.driver.driver import Driver
from dflc_node.node.driver.executor import Executor, Work
from dflc_node.node.driver.requests import Requests
from dflc_node.node.events import Events, Faulted, Settled
from dflc_node.storage.blobs import BlobStore
from dflc_node.wire import frames
from dflc_node.wire.blobs import STRIPE, Blob
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import BulkHeader, BulkMessage, Fetched, Proposal, Repair, Shard

log = logging.getLogger(__name__)


def length_limits(genesis: Genesis, payload_limit: int) -> dict[type, int]:
    """The most bytes that may follow each kind of head."""
    if genesis.settings.broadcast == "coded":
        return {Shard: ErasureCode(genesis.membership.quorums).fragment_length(payload_limit)}
    return {Proposal: payload_limit, Repair: payload_limit}


class Links:
    """The node as the network sees it. While a call here waits, that peer is not read."""

    def __init__(
        self,
        driver: Driver,
        requests: Requests,
        store: BlobStore,
        executor: Executor,
        events: Events,
        limits: dict[type, int],
    ) -> None:
        self._driver = driver
        self._requests = requests
        self._store = store
        self._executor = executor
        self._publish = events.publish
        self._limits = limits
        self._served = asyncio.Event()
        self.receiving: dict[int, BulkHeader] = {}  # of the payload that is coming from each peer
        events.on(Settled, lambda _: self._served.set())

    def connected(self, peer: int, cipher: str) -> None:
        log.info("connected to node%d with %s", peer, cipher)
        self._driver.connected(peer)

    def disconnected(self, peer: int, reason: str) -> None:
        level = logging.INFO if reason == CLOSED else logging.WARNING
        log.log(level, "lost node%d: %s", peer, reason)
        self._driver.disconnected(peer)

    def fault(self, peer: int, fault: Fault, detail: str = "") -> None:
        self._publish(Faulted(peer, fault, detail))

    async def frame(self, peer: int, frame: bytes) -> int:
        if not (count := self._driver.inbox.join(peer, frame)):
            try:
                messages = frames.decode(frames.CONTROL, frame)
            except FaultError as error:
                self.fault(peer, error.fault, str(error))
                return 0
            self._driver.receive(peer, messages, frame)
            count = len(messages)
        await self._room_for(peer)
        return count

    async def bulk_message(
        self, peer: int, head: BulkHeader, length: int, stripes: AsyncIterator[memoryview]
    ) -> bool:
        if isinstance(head, Fetched):
            return await self._requests.answered(peer, head.request, length, stripes)
        frames.checked_length(length, self._limits.get(type(head), 0))
        self.receiving[peer] = head
        try:
            body = await self._spool(head.proposer, length, stripes)
        finally:
            del self.receiving[peer]
        self._driver.receive(peer, [BulkMessage(head, body)])
        await self._room_for(peer)
        return False

    async def _spool(self, proposer: int, length: int, stripes: AsyncIterator[memoryview]) -> Blob:
        """The next stripe is read only when the last is stored, so reading follows trust too."""
        writer, on_disk, left = self._store.writer(), length > STRIPE, length

        def write(stripe: memoryview, *, last: bool) -> Blob | None:
            writer.write(stripe)
            return writer.finish() if last else None

        body = None
        async for stripe in stripes:
            left -= len(stripe)
            work = partial(write, stripe, last=not left)
            body = await self._executor.result(
                Work("consensus", work, len(stripe), on_disk, proposer)
            )
        return body or writer.finish()

    async def _room_for(self, peer: int) -> None:
        while self._driver.inbox.is_full(peer):
            self._served.clear()
            await self._served.wait()
