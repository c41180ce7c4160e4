"""One running node: its parts, wired together by events, and when it starts and ends."""

import asyncio
import logging
import math
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import NamedTuple

from dflc_node.consensus.step import Entered
from dflc_node.consensus.subset import BROADCASTS
from dflc_node.errors import DflcError
from dflc_node.home.home import Home
from dflc_node.home.keys import TLS
from dflc_node.home.settings import Local
from dflc_node.ledger.state import Snapshot
from dflc_node.ledger.transition import Transition
from dflc_node.network.addresses import Address
from dflc_node.network.greeting import Origin
from dflc_node.network.mesh import Mesh
from dflc_node.network.tls import Pins
from dflc_node.network.waits import until
from dflc_node.node.driver.batching import framed_in_waves
from dflc_node.node.driver.driver import Driver, World
from dflc_node.node.driver.executor import Executor
from dflc_node.node.driver.links import Links, length_limits
from dflc_node.node.driver.requests import Requests
from dflc_node.node.driver.state_sync import StateSync
from dflc_node.node.driver.sync_server import SyncServer
from dflc_node.node.events import Events, Final, Finished, Stored
from dflc_node.node.hooks import FaultHooks
from dflc_node.node.progress import Progress
from dflc_node.node.rounds.deadlines import Deadlines
from dflc_node.node.rounds.offers import Offers
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.rounds.timers import Timers
from dflc_node.node.rounds.trainer import Trainer
from dflc_node.node.status import WAY_OUT, NodeStatus, dead_end, starvation, waiting_for
from dflc_node.node.telemetry.handlers import Handlers
from dflc_node.node.telemetry.http import Server
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.node.telemetry.narrator import Narrator
from dflc_node.node.telemetry.round_log import RoundLog
from dflc_node.replica.replica import Replica
from dflc_node.storage import files
from dflc_node.storage.disk import Disk
from dflc_node.wire.blobs import Blob

log = logging.getLogger(__name__)

_LOOK = 0.5  # seconds between looks at whether rounds can go on
_SURE = 4.0  # seconds for which they cannot, before the node stops. Peers find out meanwhile
_LONG = 60.0  # seconds, beyond five agreed delays, after which even a slow site is missed


class Orders(NamedTuple):
    """What a node was started with, beside its settings."""

    rounds: int | None = None  # stop once this round is final
    recover: bool = False
    crowding: float = 1  # how many members share each of this host's cores


class Node:
    def __init__(
        self,
        home: Home,
        local: Local,
        disk: Disk,
        runner: TaskRunner,
        hooks: FaultHooks,
        orders: Orders,
    ) -> None:
        genesis, me, agreed = home.genesis, home.index, home.genesis.settings
        self._genesis, self._me, self._local, self._disk = genesis, me, local, disk
        self._hooks = hooks
        self._peers = set(range(genesis.membership.quorums.nodes)) - {me}
        self.events = events = Events()
        self._executor = executor = Executor(agreed.ordering, disk_in_memory=disk.syncer.in_memory)

        transition = Transition(genesis, disk.blobs.make, disk.blobs.unmap)
        payloads, identity = (
            transition.payloads,
            home.keys.identity_in(genesis, me, disk.blobs.make),
        )
        stored, broadcast = (
            disk.stored._replace(recover=orders.recover),
            BROADCASTS[agreed.broadcast],
        )
        self._replica = Replica(
            identity, broadcast, transition.config, stored, orders.rounds or math.inf
        )
        stored.journal.clear()  # or its payloads would stay mapped for good

        load = len(self._peers) * orders.crowding
        pins = Pins([voter.certificate for voter in genesis.membership.voters], home.path / TLS)
        addresses, patience = [Address.parse(peer) for peer in local.peers], local.peer_timeout
        greeting = Origin(genesis.digest, genesis.state.round if genesis.previous else None)
        self.mesh = mesh = Mesh(
            me, addresses, pins, greeting, payloads.limit, patience, load, framed_in_waves
        )
        send = hooks.outbox(genesis, identity, payloads, self._replica, mesh)
        events.on(Entered, lambda event: mesh.next_round(oldest_live=event.round - 1))

        world = World(disk, send, executor, partial(_aggregate, transition, disk), hooks.heard)
        self._driver = driver = Driver(self._replica, world, events, agreed.ordering, load)
        requests, limits = Requests(send, events), length_limits(genesis, payloads.limit)
        self._links = Links(driver, requests, disk.blobs, executor, events, limits)
        self._sync = StateSync(
            driver,
            disk,
            requests,
            executor,
            events,
            genesis.membership,
            mesh.sessions,
            self._finishing,
        )
        self._sync_server = SyncServer(genesis, disk, send, mesh.sessions, executor, events)

        self._progress = Progress(home.path, me, disk.ledger, executor, events)
        self._deadlines = Deadlines(agreed, me, monotonic())
        Timers(driver, self._deadlines, executor, events, self._links.receiving)
        self._round_log = RoundLog(home, disk.ledger, disk.known_final, executor, events)
        self._offers = Offers(me, agreed.staleness, driver, payloads, disk.blobs.make, events)
        self._trainer = Trainer(
            genesis,
            me,
            driver,
            self._offers,
            runner,
            hooks,
            self._deadlines,
            events,
            disk.blobs.make,
        )

        self._narrator = Narrator(self.status, events)
        metrics = Metrics(self.status, agreed.aggregation, events, runner.remote)
        handlers = Handlers(home, self.status, disk.snapshot, metrics.registry, runner.remote)
        self._server = Server(handlers.services(), open_api=local.http.open)

    async def run(self, peers: Sequence[socket.socket], web: Sequence[socket.socket]) -> None:
        """Return once the last round is final and the peers have had their chance to get it."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for part in (
                    self._executor.run(),
                    self.mesh.run(peers, self._links),
                    self._sync.run(),
                    self._sync_server.run(),
                    self._trainer.run(),
                    self._offers.run(),
                    self._server.run(web),
                    self._narrator.run(),
                    self._hooks.run(),
                    self._start(),
                    self._watch(),
                ):
                    tasks.create_task(part)
                await self._finish()
                raise _Finished
        except* _Finished:
            pass
        finally:
            self._executor.close()
            self._disk.close()
            self._round_log.close()

    @property
    def finished(self) -> bool:
        """Whether the home holds the last round, whole."""
        return self._progress.final.round >= self._replica.last_round and not self._disk.lack

    def failure(self) -> str | None:
        """Why a node that has finished has not succeeded."""
        return self._progress.failure()

    def status(self) -> NodeStatus:
        replica, progress, mesh, now = self._replica, self._progress, self.mesh, monotonic()
        round_age, observing = now - self._deadlines.began, replica.recovery.observing or 0
        missed = replica.awaited() - mesh.sessions.keys() - {self._me}
        long = round_age > _LONG + 5 * self._deadlines.delay
        return NodeStatus(
            quorums=self._genesis.membership.quorums,
            me=self._me,
            final=progress.final,
            certificate=progress.certificate,
            final_age=now - progress.final_at,
            idle=progress.idle,
            round=replica.state.round + 1,
            round_age=round_age,
            delay=self._deadlines.delay,
            behind=max(replica.finality.certified_round - replica.state.round, 0),
            connected=frozenset(mesh.sessions),
            recovering=replica.recovery.doubted or observing > replica.state.round,
            finished=self.finished,
            waiting_for=waiting_for(replica, self._genesis.membership.quorums),
            starved=starvation(replica) if missed or long else None,
            frozen=progress.frozen,
            failing=progress.health.failing,
            damage=self._disk.lack,
            depth=len(self._driver.inbox.queue) + self._executor.depth,
            counts={
                "sent_bytes": mesh.traffic.sent,
                "received_bytes": mesh.traffic.received,
                "strangers": mesh.strangers,
                "written_bytes": files.written.count,
            },
            cpu_on_loop=dict(self._executor.on_loop),
        )

    async def _start(self) -> None:
        """Sign nothing before every peer that can be reached has said what it holds of ours."""
        recovery, mesh = self._replica.recovery, self.mesh

        def all_heard() -> bool:
            return all(map(mesh.unreachable, recovery.unheard))

        def nobody_to_wait_for() -> bool:
            voting = any(status.round for status in recovery.statuses.values())
            return voting or recovery.unheard <= mesh.sessions.keys()

        # If nobody is voting yet, the first round would wait for the others to join anyway.
        await until(nobody_to_wait_for, self._genesis.settings.grace.join)
        await until(all_heard, self._local.peer_timeout)
        await until(lambda: self._whole_snapshot() is not None, math.inf)
        snapshot = self._whole_snapshot()
        assert snapshot is not None
        self._driver.start(snapshot)

    def _whole_snapshot(self) -> Snapshot | None:
        return None if self._disk.lack else self._disk.snapshot(self._replica.state.round)

    async def _watch(self) -> None:
        """End a node that can never go on, and keep health.json up to date."""
        since, told = monotonic(), False
        while True:
            await asyncio.sleep(_LOOK)
            status = self.status()
            self._progress.note(waiting=status.starved or "")
            if not (cause := self._dead_end()) or status.final_age < 2 * _LOOK:
                since, told = monotonic(), False
            elif status.recovering or status.damage:
                if monotonic() > since + _SURE:
                    raise DflcError(cause)
            elif monotonic() > since + _SURE / 2 and not told:
                log.error("%s", cause)  # this home is sound, and can serve those that are put back
                told = True

    def _dead_end(self) -> str | None:
        if self._sync.hopeless:
            peers = ", and no peer has what it lacks" if self._peers else ""
            return f"{self._disk.lack}{peers}. Nothing was deleted. {WAY_OUT}"
        if self._disk.lack or self.finished:
            return None
        return dead_end(self._replica, self._genesis.membership.quorums)

    async def _finish(self) -> None:
        await _when(lambda: self.finished, self.events)
        await self._trainer.evaluated()
        await self._round_log.flushed()
        self.events.publish(Finished())
        # Peers have that round from their genesis.
        if self._replica.last_round <= self._genesis.state.round:
            return
        linger = self._local.linger + 2 * self._deadlines.delay
        await until(lambda: not any(map(self._is_needed_by, self._peers)), linger)
        await until(lambda: self._driver.outbox.idle and not self._replica.step, _SURE)
        await self.mesh.finish()

    def _is_needed_by(self, peer: int) -> bool:
        """A peer that is in no round is still starting, and may have a checkpoint to mend."""
        if self._replica.finals.get(peer, 0) < self._replica.last_round:
            return True
        return peer in self.mesh.sessions and not self._replica.recovery.statuses[peer].round

    def _finishing(self) -> bool:
        return self._driver.aggregating or bool(self._links.receiving)


def _aggregate(
    transition: Transition, disk: Disk, before: Snapshot, payloads: Mapping[int, Blob]
) -> Snapshot:
    after = transition.apply(before, payloads)
    disk.blobs.keep_ahead(after.blobs.values())
    return after


async def _when(condition: Callable[[], bool], events: Events) -> None:
    """For a condition that only a commit can make true."""
    committed = asyncio.Event()
    for kind in (Stored, Final):
        events.on(kind, lambda _: committed.set())
    while not condition():
        committed.clear()
        await committed.wait()


class _Finished(Exception):
    """Ends all of a node's tasks."""
