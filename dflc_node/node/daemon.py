"""One running node: it feeds the replica, and carries out each step that comes back."""

import asyncio
import logging
import math
import socket
from collections.abc import AsyncIterator, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any

from dflc_node.consensus.step import (
    Checkpoint,
    Committed,
    Decided,
    Durable,
    Entered,
    Event,
    Job,
    Missing,
    Observe,
    QuorumIn,
)
from dflc_node.consensus.subset import BROADCASTS
from dflc_node.consensus.tally import Senders
from dflc_node.home.home import ROUNDS, Home
from dflc_node.home.keys import TLS
from dflc_node.home.settings import Local
from dflc_node.ledger.state import Snapshot, State
from dflc_node.ledger.transition import Transition
from dflc_node.network.addresses import Address
from dflc_node.network.mesh import Mesh
from dflc_node.network.session import CLOSED
from dflc_node.network.tls import Pins
from dflc_node.network.waits import until
from dflc_node.node.driver.executor import TRIVIAL, Workers
from dflc_node.node.driver.inbox import Inbox
from dflc_node.node.driver.outbox import Outbox
from dflc_node.node.driver.state_sync import CatchUp
from dflc_node.node.driver.sync_server import Archive
from dflc_node.node.hooks import Conduct, Insider
from dflc_node.node.host import crowding
from dflc_node.node.rounds.deadlines import Waiting
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.rounds.timers import Timers
from dflc_node.node.rounds.trainer import Trainer
from dflc_node.node.telemetry.handlers import Front
from dflc_node.node.telemetry.http import Server
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.node.telemetry.round_log import RoundLog
from dflc_node.replica.replica import Replica
from dflc_node.storage.disk import Disk
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    Certificate,
    FetchCheckpoint,
    FetchStates,
    Instance,
    Label,
    Message,
    Note,
    Signed,
    Status,
)
from dflc_node.wire.quorums import node_names

log = logging.getLogger(__name__)


class Node:
    def __init__(
        self,
        home: Home,
        local: Local,
        disk: Disk,
        runner: TaskRunner,
        conduct: Conduct,
        last_round: int | None,
    ) -> None:
        genesis, me, agreed = home.genesis, home.index, home.genesis.settings
        self._local = local
        self._disk = disk
        self._conduct = conduct
        self._last_round = last_round or math.inf
        self._peers = set(range(genesis.quorums.nodes)) - {me}
        self._transition = transition = Transition(genesis, disk.blobs.make, disk.blobs.unmap)
        self._snapshot = disk.snapshots[disk.stored.states[-1].round]

        member = home.keys.member(genesis, me, disk.blobs.make)
        broadcast, limit = BROADCASTS[agreed.broadcast], transition.payloads.limit
        self._replica = Replica(member, broadcast, transition.terms, disk.stored, self._last_round)
        disk.stored.journal.clear()  # or its payloads would stay mapped for good
        pins = Pins([m.certificate for m in genesis.members], home.path / TLS)
        addresses = [Address.parse(peer) for peer in local.peers]
        self._load = load = len(self._peers) * crowding(local, me)
        self.mesh = Mesh(me, addresses, pins, genesis.digest, limit, local.peer_timeout, load)
        parts = Insider(genesis, member, transition.payloads, self._replica, self.mesh)
        send = conduct.outbox(parts, self.mesh.send)

        self._workers = Workers(agreed.ordering)
        self._inbox = Inbox(genesis, limit, disk.blobs, self._workers, self._handle, self._changed)
        final = disk.snapshots[min(disk.snapshots)].state
        self._metrics = Metrics(parts, final, self._depth)
        self._outbox = Outbox(home.path, disk, send, load, self._on_stored, self._metrics)
        self.rounds = RoundLog(home.path / ROUNDS, disk.ledger, self._metrics)
        self._waiting = Waiting(agreed, me, monotonic())
        self._timers = Timers(parts, self._waiting, self._inbox, self._changed)
        self._trainer = Trainer(
            parts, runner, conduct, self._waiting, self.rounds, self._metrics, self._propose
        )
        self._archive = Archive(parts, disk, send)
        self._catch_up = CatchUp(
            parts, transition.history_bytes, send, self._metrics, self._finishing, self._adopt
        )
        self._front = Front(home, parts, self._metrics, runner.task, disk.snapshots[final.round])
        self._server = Server(self._front.services(), open_api=local.http.open)
        self._tasks = asyncio.TaskGroup()
        self._stepper = ThreadPoolExecutor(1, "dflc-step")
        self._dirty = asyncio.Event()
        self._aggregating = False

    async def run(self, peers: Sequence[socket.socket], web: Sequence[socket.socket]) -> None:
        """Return once the last round is final and the peers have had their chance to get it."""
        try:
            async with self._tasks:
                self._spawn(self.mesh.run(peers, self), self._server.run(web))
                self._spawn(self._take_steps(), self._outbox.run(), self.rounds.run())
                self._spawn(self._archive.run(), self._timers.report_stalls(self._last_round))
                await self._hear_peers()
                self._begin(self._snapshot, monotonic(), first=True)
                self._spawn(
                    self._inbox.run(self._load), self._trainer.run(), self._timers.close_rounds()
                )
                self._spawn(self._catch_up.run(), self._conduct.run())
                await self._finish()
                raise _Finished
        except* _Finished:
            pass
        finally:
            self._stepper.shutdown()
            self._outbox.close()
            self.rounds.close()

    async def _hear_peers(self) -> None:
        """Before signing anything: a peer may know of a signature that the journal lacks."""
        await until(
            lambda: all(map(self.mesh.unreachable, self._peers - self._replica.heard)),
            self._local.peer_timeout,
        )

    async def _finish(self) -> None:
        while self.rounds.written < self._last_round:
            self.rounds.progress.clear()
            await self.rounds.progress.wait()
        await until(
            lambda: all(self._replica.finals.get(p, 0) >= self._last_round for p in self._peers),
            self._local.linger + 2 * self._waiting.delay,
        )
        await self._outbox.drained()
        await self.mesh.finish()

    # What the network brings

    def connected(self, peer: int) -> None:
        log.info("connected to node%d with %s", peer, self.mesh.sessions[peer].bulk.cipher)
        self._waiting.connected(peer, monotonic())
        self._replica.connected(peer)
        self._timers.review()
        self._changed()

    def disconnected(self, peer: int, reason: str) -> None:
        log.log(
            logging.INFO if reason == CLOSED else logging.WARNING, "lost node%d: %s", peer, reason
        )
        self._waiting.disconnected(peer, monotonic())
        self._replica.disconnected(peer)
        self._catch_up.deliver(peer, None)
        self._timers.review()

    def fault(self, peer: int, fault: Fault, detail: str = "") -> None:
        self._metrics.fault(peer, fault, detail)

    async def notes(self, peer: int, notes: Sequence[Note]) -> None:
        # A status is about the connection that it came on, so it must not wait in a buffer.
        if Status in map(type, notes):
            for status in (note for note in notes if type(note) is Status):
                self._handle({peer}, status)
            self._changed()
            notes = [note for note in notes if type(note) is not Status]
        await self._inbox.put(peer, notes)

    async def parcel(
        self, peer: int, label: Label, length: int, stripes: AsyncIterator[memoryview]
    ) -> None:
        if isinstance(label, Instance | Signed):
            self._inbox.check_length(label, length)
            await self._inbox.put(peer, [await self._inbox.spool(peer, label, stripes)])
        elif self._catch_up.expects(peer, label, length):
            self._catch_up.deliver(peer, await self._inbox.spool(peer, label, stripes))

    def _handle(self, senders: Senders, message: Message) -> None:
        self._conduct.heard(message)
        if type(message) is FetchCheckpoint or type(message) is FetchStates:
            for sender in senders:
                self._archive.request(sender, message)
        else:
            self._replica.receive(senders, message)

    # What the replica asks for

    def _changed(self) -> None:
        self._dirty.set()

    async def _take_steps(self) -> None:
        while True:
            self._dirty.clear()
            step = self._replica.step.take()
            self._outbox.put(step)
            for job in step.jobs:
                if job.cost > TRIVIAL:
                    self._spawn(self._work(job))
                else:
                    self._replica.finish(job, job.work())
                    self._changed()
            for event in step.events:
                self._on_event(event)
            for peer, fault in step.faults:
                self.fault(peer, fault)
                if fault is Fault.EQUIVOCATION:
                    self._replica.accusations()  # raises if there are more than F
            for name in step.counted:
                self._metrics.counted[name].inc()
            self._timers.progressed()
            self._catch_up.review()
            await self._dirty.wait()

    async def _work(self, job: Job) -> None:
        self._replica.finish(job, await self._workers.run(job.proposer, job.cost, job.work))
        self._changed()

    def _on_event(self, event: Event) -> None:
        match event:
            case Entered(round):
                self.mesh.next_round(oldest_live=round - 1)
            case QuorumIn(round):
                self._timers.quorum_in(round)
            case _ if event.round <= self._replica.state.round:
                pass  # a finished round, kept live for the sake of slower peers
            case Committed():
                self._trainer.committed()
            case Missing(round, proposer):
                self._spawn(self._timers.repair(round, proposer))
            case Decided(round, payloads):
                self._trainer.abandon()
                self._spawn(self._aggregate(self._snapshot, payloads))

    def _on_stored(self, items: list[Durable]) -> None:
        for item in items:
            match item:
                case Checkpoint(states, _):
                    self.rounds.stored(states)
                case Certificate(round):
                    self._on_final(item, self._disk.snapshots[round].state)
                case Observe(None):
                    log.warning(
                        "a peer holds a signature of this node's that its journal lacks, so this "
                        "home is out of date; it will only observe until it is safe to vote again"
                    )
                case Observe(through):
                    log.info("observing through round %d", through)

    # The round loop

    def _begin(self, snapshot: Snapshot, began: float, *, first: bool = False) -> None:
        self._snapshot, state = snapshot, snapshot.state
        self._waiting.begin(began, state.delay, first=first)
        self._inbox.buffers.rank(state.trust, state.presence)
        self._workers.buffers.rank(state.trust, state.presence)
        self._trainer.begin(snapshot)
        self._timers.review()
        self._changed()

    def _propose(self, round: int, payload: Blob) -> None:
        self._replica.propose(round, payload)
        self._changed()

    async def _aggregate(self, before: Snapshot, payloads: dict[int, Blob]) -> None:
        decided, self._aggregating = monotonic(), True
        agreeing = decided - (self._trainer.proposed_at or decided)
        if self._disk.syncer.quick and sum(map(len, payloads.values())) <= TRIVIAL:
            after = self._metrics.on_loop("aggregate", partial(self._step, before, payloads))
        else:
            after = await asyncio.wrap_future(self._stepper.submit(self._step, before, payloads))
        self._aggregating = False
        if self._replica.computed(after):
            self.rounds.computed(after.state.round, agreeing, monotonic() - decided)
            self._begin(after, decided)

    def _step(self, before: Snapshot, payloads: dict[int, Blob]) -> Snapshot:
        after = self._transition.step(before, payloads)
        self._disk.blobs.keep_ahead(after.blobs.values())
        return after

    def _adopt(self, states: list[State], snapshot: Snapshot, certificate: Certificate) -> None:
        if self._replica.adopt(states, snapshot, certificate):
            log.info("caught up from round %d to %d", states[0].round - 1, certificate.round)
            self._metrics.catch_ups.inc()
            self._begin(snapshot, monotonic())

    def _on_final(self, certificate: Certificate, state: State) -> None:
        if excluded := state.excluded - self._metrics.final.excluded:
            log.warning("excluded %s for good, for equivocating", node_names(excluded))
        log.info("round %d is final: model %s", state.round, state.model.hex()[:12])
        self._metrics.final, self._metrics.final_at = state, monotonic()
        self._front.final, self._front.certificate = self._disk.snapshots[state.round], certificate
        self._archive.finalised(certificate)
        self.rounds.finalised(state.round)

    def _finishing(self) -> bool:
        return self._aggregating or bool(self._inbox.receiving)

    def _depth(self) -> int:
        return len(self._inbox.buffers) + len(self._workers.buffers)

    def _spawn(self, *work: Coroutine[Any, Any, None]) -> None:
        for coroutine in work:
            self._tasks.create_task(coroutine)


class _Finished(Exception):
    """Ends all of a node's tasks."""
