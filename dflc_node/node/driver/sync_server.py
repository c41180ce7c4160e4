"""Serving checkpoints and old states to peers that are catching up."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from weakref import WeakKeyDictionary

from dflc_node.errors import DamageError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import Snapshot, encode_states
from dflc_node.network.session import Session
from dflc_node.network.token_bucket import TokenBucket
from dflc_node.node.driver.executor import Executor, Work
from dflc_node.node.driver.outbox import Send
from dflc_node.node.driver.requests import MAX_OUTSTANDING
from dflc_node.node.driver.state_sync import Offer
from dflc_node.node.driver.transfer import states_per_answer
from dflc_node.node.events import Disconnected, Events, Faulted, Final, Requested
from dflc_node.storage.disk import Disk
from dflc_node.wire.blobs import STRIPE, Blob, Bytes, Digester
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    BulkMessage,
    Fetch,
    FetchCheckpoint,
    Fetched,
    FetchIndex,
    FetchStates,
    FetchStripes,
)

log = logging.getLogger(__name__)

PINNED = 60  # seconds after a peer's last request for which its checkpoint is kept
_LEAST = 2**16  # bytes that an answer is charged


class SyncServer:
    def __init__(
        self,
        genesis: Genesis,
        disk: Disk,
        send: Send,
        sessions: Mapping[int, Session],
        executor: Executor,
        events: Events,
    ) -> None:
        self._disk = disk
        self._send = send
        self._sessions = sessions
        self._executor = executor
        self._publish = events.publish
        self._page = states_per_answer(genesis.membership.quorums.nodes)
        self._rate = max(genesis.layout.nbytes * (2 + genesis.membership.quorums.nodes / 2), 2**24)
        self._queues = [asyncio.Queue[Fetch](MAX_OUTSTANDING) for _ in genesis.membership.seats]
        self._certificate = disk.stored.certificate
        # A slow link takes many rounds for one checkpoint, which the disk prunes meanwhile.
        self._pinned: dict[int, Snapshot] = {}
        self._indices = WeakKeyDictionary[Blob, bytes]()
        events.on(Requested, self._on_requested)
        events.on(Disconnected, self._on_disconnected)
        events.on(Final, self._on_final)

    async def run(self) -> None:
        await asyncio.gather(*map(self._serve, range(len(self._queues))))

    def _on_final(self, event: Final) -> None:
        self._certificate = event.certificate

    def _on_requested(self, event: Requested) -> None:
        if self._queues[event.peer].full():
            self._publish(Faulted(event.peer, Fault.FLOOD))
        else:
            self._queues[event.peer].put_nowait(event.request)

    def _on_disconnected(self, event: Disconnected) -> None:
        while not self._queues[event.peer].empty():
            self._queues[event.peer].get_nowait()

    async def _serve(self, peer: int) -> None:
        """A peer may take about one checkpoint a second."""
        budget = TokenBucket(5 * self._rate, per_second=self._rate)
        while True:
            try:
                async with asyncio.timeout(PINNED if peer in self._pinned else None):
                    request = await self._queues[peer].get()
            except TimeoutError:
                del self._pinned[peer]
                continue
            answer = Blob(await self._answer(peer, request), b"")
            self._send((peer,), BulkMessage(Fetched(request), answer))
            pause = budget.spend(max(len(answer), _LEAST))
            del answer
            if session := self._sessions.get(peer):  # no more waits in memory than one answer
                await session.idle.wait()
            await asyncio.sleep(pause)

    async def _answer(self, peer: int, request: Fetch) -> Bytes:
        match request:
            case FetchCheckpoint():
                return self._offer(peer)
            case FetchStates(first, last) if 0 <= last - first < self._page:
                read = partial(self._states, first, last)
                states: bytes = await self._executor.result(
                    Work("consensus", read, STRIPE, True, peer)
                )
                return states
            case FetchIndex(digest) if blob := self._blob(peer, digest):
                if blob not in self._indices:
                    work = Work("consensus", partial(_index, blob), len(blob), True, peer)
                    self._indices[blob] = await self._executor.result(work)
                return self._indices[blob]
            case FetchStripes(digest, first, count) if blob := self._blob(peer, digest):
                return blob.data[first * STRIPE : (first + count) * STRIPE]
        return b""

    def _offer(self, peer: int) -> bytes:
        if not self._certificate or not (snapshot := self._disk.snapshot(self._certificate.round)):
            return b""
        self._pinned[peer] = snapshot
        return Offer(self._certificate, snapshot.state).encode()

    def _blob(self, peer: int, digest: bytes) -> Blob | None:
        """A peer may be fetching what another offered. Then that checkpoint is the one to keep."""
        if peer not in self._pinned or digest not in self._pinned[peer].blobs:
            if not (snapshot := self._disk.snapshot_with(digest)):
                return self._disk.blob(digest)
            self._pinned[peer] = snapshot
        return self._pinned[peer].blobs[digest]

    def _states(self, first: int, last: int) -> bytes:
        try:
            states = list(self._disk.ledger.states(first, last))
        except DamageError as damage:
            log.error("%s; restart this node to mend it", damage)
            return b""
        return encode_states(states) if len(states) == last - first + 1 else b""


def _index(blob: Blob) -> bytes:
    digester = Digester()
    digester.update(blob.data)
    return digester.index()
