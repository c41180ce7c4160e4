"""Serving checkpoints and old states to peers that are catching up."""

import asyncio
from collections.abc import Iterator

from dflc_node.ledger.state import Snapshot
from dflc_node.network.token_bucket import Budget
from dflc_node.node.driver.state_sync import STATES_LIMIT
from dflc_node.node.hooks import Insider, Send
from dflc_node.storage.disk import Disk
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.frames import encode
from dflc_node.wire.messages import (
    Certificate,
    CheckpointPart,
    CheckpointState,
    FetchCheckpoint,
    FetchStates,
    Parcel,
    States,
)

_CHECKPOINT_COST = 10  # in answers with states


class Archive:
    def __init__(self, node: Insider, disk: Disk, send: Send) -> None:
        self._mesh = node.mesh
        self._disk = disk
        self._send = send
        self._requests: dict[int, FetchCheckpoint | FetchStates] = {}
        self._asked = [asyncio.Event() for _ in node.genesis.members]
        self._newest: tuple[Certificate, Snapshot] | None = None
        largest_state = 300 + 100 * node.genesis.quorums.nodes + 400 * node.genesis.quorums.faulty
        self._states_per_answer = STATES_LIMIT // largest_state
        if disk.stored.certificate:
            self.finalised(disk.stored.certificate)

    def finalised(self, certificate: Certificate) -> None:
        self._newest = (certificate, self._disk.snapshots[certificate.round])

    def request(self, peer: int, request: FetchCheckpoint | FetchStates) -> None:
        """A peer has one slot, since an honest one waits for each answer."""
        self._requests[peer] = request
        self._asked[peer].set()

    async def run(self) -> None:
        await asyncio.gather(*map(self._serve, range(len(self._asked))))

    async def _serve(self, peer: int) -> None:
        budget = Budget(5 * _CHECKPOINT_COST, per_second=_CHECKPOINT_COST)
        while True:
            await self._asked[peer].wait()
            self._asked[peer].clear()
            request = self._requests.pop(peer)
            if isinstance(request, FetchStates):
                cost, answer = 1, [await asyncio.to_thread(self._states, request)]
            else:
                cost, answer = _CHECKPOINT_COST, list(self._checkpoint())
            for parcel in answer:
                self._send((peer,), parcel)
            del answer
            # A queued parcel pins its blob, so a peer gets no second answer before it has read one.
            if session := self._mesh.sessions.get(peer):
                await session.idle.wait()
            await asyncio.sleep(budget.spend(cost))

    def _checkpoint(self) -> Iterator[Parcel]:
        if self._newest:
            certificate, (state, blobs) = self._newest
            yield Parcel(CheckpointState(certificate), in_memory([encode([state])]))
            yield from (Parcel(CheckpointPart(), blobs[digest]) for digest in state.needs)

    def _states(self, request: FetchStates) -> Parcel:
        first = max(request.first, request.last - self._states_per_answer + 1, 1)
        states = list(self._disk.ledger.states(first, request.last))
        return Parcel(States(), in_memory([encode(states)]))
