"""Catching up: fetching a peer's newest certified checkpoint, and the states that lead to it.

Nothing that is fetched is believed. The certificate vouches for the state, the state names its
blobs, and each state names its parent.
"""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Callable
from time import monotonic

from dflc_node.ledger.certificates import certifies, is_chain
from dflc_node.ledger.state import STATES, Snapshot, State
from dflc_node.node.hooks import Insider, Send
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.wire import frames
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault, FaultError
from dflc_node.wire.messages import (
    Certificate,
    CheckpointPart,
    CheckpointState,
    FetchCheckpoint,
    FetchStates,
    Label,
    Parcel,
    States,
)

log = logging.getLogger(__name__)

STATES_LIMIT = 4 * 2**20  # bytes in one answer
FAR = 3  # rounds behind, at which the peers have surely dropped this node's round
SHORTLY, AT_MOST = 0.5, 5.0  # seconds to wait for a round to finish by itself
_TIMEOUT, _RATE = 3.0, 5e6  # a peer gets that many seconds, and time for that many bytes a second


class CatchUp:
    def __init__(
        self,
        node: Insider,
        history_bytes: int,
        send: Send,
        metrics: Metrics,
        busy: Callable[[], bool],
        adopt: Callable[[list[State], Snapshot, Certificate], None],
    ) -> None:
        self._replica = node.replica
        self._mesh = node.mesh
        self._roster = node.genesis.roster
        self._send = send
        self._metrics = metrics
        self._busy = busy
        self._adopt = adopt
        self._part_limit = max(node.genesis.layout.nbytes, history_bytes, node.payloads.limit)
        self._changed = asyncio.Event()
        self._source: int | None = None
        self._answers: asyncio.Queue[Parcel | None] = asyncio.Queue()
        self._allowance = 0.0  # seconds for one answer
        self._failures: Counter[int] = Counter()

    @property
    def _lag(self) -> int:
        return self._replica.finality.certified_round - self._replica.state.round

    def review(self) -> None:
        if self._lag > 0:
            self._changed.set()

    def expects(self, peer: int, label: Label, length: int) -> bool:
        limit = self._part_limit if isinstance(label, CheckpointPart) else STATES_LIMIT
        frames.checked_length(length, limit)
        return peer == self._source

    def deliver(self, peer: int, answer: Parcel | None) -> None:
        """None says that the peer's connection broke."""
        if peer == self._source:
            self._answers.put_nowait(answer)

    async def run(self) -> None:
        while True:
            await self._changed.wait()
            if await self._stays_behind():
                await self._try_a_peer()
                self.review()

    async def _stays_behind(self) -> bool:
        """Give the current round a chance to finish, and more while it is visibly finishing."""
        state, since = self._replica.state, monotonic()
        patience = min(max(state.delay / 1000, SHORTLY), AT_MOST)
        while self._replica.state is state and 0 < self._lag < FAR:
            if monotonic() - since > (10 * patience if self._busy() else patience):
                return True
            await asyncio.sleep(SHORTLY / 10)
        self._changed.clear()
        self.review()
        return self._lag >= FAR

    async def _try_a_peer(self) -> None:
        done = self._replica.state.round
        ahead = [peer for peer in self._mesh.sessions if self._replica.finals.get(peer, 0) > done]
        if not ahead:
            await asyncio.sleep(SHORTLY)
            return
        peer = min(ahead, key=lambda peer: (self._failures[peer], random.random()))
        self._source, self._answers = peer, asyncio.Queue()
        # The time doubles whenever an honest peer must have run out of it, so that a slow link
        # gets there in the end and liars cannot buy themselves more.
        counts = [*sorted(self._failures.values(), reverse=True), *[0] * self._roster.quorums.nodes]
        doublings = min(counts[self._roster.quorums.faulty], 10)
        self._allowance = (_TIMEOUT + self._part_limit / _RATE) * 2**doublings
        try:
            await self._fetch(peer)
            return
        except FaultError as error:
            self._metrics.fault(peer, Fault.BAD_CHECKPOINT, str(error))
            self._failures[peer] += 10
        except (TimeoutError, ConnectionError):
            log.info("node%d gave no checkpoint in time; trying another peer", peer)
            self._failures[peer] += 1
        finally:
            self._source, self._answers = None, asyncio.Queue()
        await asyncio.sleep(0.05)

    async def _fetch(self, peer: int) -> None:
        done = self._replica.state.round
        self._send((peer,), FetchCheckpoint())
        snapshot, certificate = await self._checkpoint()
        if certificate.round <= done:
            raise TimeoutError
        states = [snapshot.state]
        while states[0].round > done + 1:
            states = await self._parents(peer, done + 1, states[0]) + states
        self._adopt(states, snapshot, certificate)

    async def _checkpoint(self) -> tuple[Snapshot, Certificate]:
        label, body = await self._answer(CheckpointState)
        assert isinstance(label, CheckpointState)
        states = frames.decode(STATES, body.data)
        if len(states) != 1 or not certifies(self._roster, label.certificate, states[0]):
            raise FaultError(Fault.BAD_CHECKPOINT, "its certificate does not hold")
        blobs: dict[bytes, Blob] = {}
        for digest in states[0].needs:
            blobs[digest] = (await self._answer(CheckpointPart)).body
            if blobs[digest].digest != digest:
                raise FaultError(Fault.BAD_CHECKPOINT, "a part does not match its hash")
        return Snapshot(states[0], blobs), label.certificate

    async def _parents(self, peer: int, first: int, child: State) -> list[State]:
        self._send((peer,), FetchStates(first, child.round - 1))
        states = frames.decode(STATES, (await self._answer(States)).body.data)
        if not states or states[0].round < first or not is_chain([*states, child]):
            raise FaultError(Fault.BAD_CHECKPOINT, "its states do not lead to the certified one")
        return states

    async def _answer(self, kind: type[Label]) -> Parcel:
        """Answers of other kinds are late ones, to a request that was given up."""
        async with asyncio.timeout(self._allowance):
            while answer := await self._answers.get():
                if isinstance(answer.label, kind):
                    return answer
        raise ConnectionError
