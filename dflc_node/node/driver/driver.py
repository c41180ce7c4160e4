"""The driver: it feeds the replica, and carries out each step that comes back.

Every input is a method here. An input changes the replica or joins the inbox, and asks for a turn:

1. Hand a slice of the inbox to the replica.
2. Take the replica's step, and give what is to be stored and sent to the outbox.
3. Submit its jobs, and the aggregation of a decided round. Their results are inputs.
4. Publish its events and faults. Go back to 2 while there is more.
5. Let the outbox commit, and send what is then on disk.

It has no clock, thread, file or socket of its own, so the seeded schedules run it as it is.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dflc_node.consensus.step import Checkpoint, Decided, Durable, Job, Standing, Step
from dflc_node.consensus.tally import Senders
from dflc_node.ledger.certificates import RECENT
from dflc_node.ledger.state import Snapshot, State
from dflc_node.node.driver.batching import GroupCommit
from dflc_node.node.driver.executor import Scheduler, Work
from dflc_node.node.driver.inbox import Inbox
from dflc_node.node.driver.outbox import Outbox, Send, Storage
from dflc_node.node.events import (
    Advanced,
    Connected,
    Counted,
    Disconnected,
    Events,
    Faulted,
    Final,
    Proposed,
    Requested,
    Settled,
    Stood,
    Stored,
    Synced,
)
from dflc_node.replica.replica import Replica
from dflc_node.wire.blobs import STRIPE, Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    BulkMessage,
    Certificate,
    FetchCheckpoint,
    FetchIndex,
    FetchStates,
    FetchStripes,
    Mark,
    Message,
    Status,
)

_REQUESTS = FetchCheckpoint, FetchStates, FetchIndex, FetchStripes
# A status is about the connection that it came on, and a mark must precede the votes behind it.
_AT_ONCE = frozenset({Status, Mark, *_REQUESTS})


class World(NamedTuple):
    """What a driver acts on."""

    disk: Storage
    send: Send
    scheduler: Scheduler
    aggregate: Callable[[Snapshot, Mapping[int, Blob]], Snapshot]
    heard: Callable[[Message], None] = lambda _: None  # sees each message before the replica


class Driver:
    """Owns the replica, the inbox and the outbox. Others only read `replica`."""

    def __init__(
        self, replica: Replica, world: World, events: Events, ordering: str, load: float
    ) -> None:
        """`load` is the number of peers, times the members that share each of this host's cores."""
        self.replica = replica
        self._world = world
        self._publish = events.publish
        self._batching = GroupCommit(replica, load)
        self.inbox = Inbox(ordering)
        self.outbox = Outbox(
            world.disk, world.send, world.scheduler, self._batching, replica.seal, self._on_stored
        )
        self._snapshot: Snapshot | None = None  # of the replica's state, once it has started
        self._unfinal = dict(replica.states)  # on disk, from the last final round on
        self._turn_due = False
        self.aggregating = False
        self._ask_for_turn()

    # Inputs

    def start(self, snapshot: Snapshot) -> None:
        """Once the replica's state has its blobs, and the reachable peers have been heard."""
        self._apply(self.replica.start)
        self._advance(snapshot, "started")

    def connected(self, peer: int) -> None:
        self._apply(self.replica.connected, peer)
        self._publish(Connected(peer))

    def disconnected(self, peer: int) -> None:
        self._apply(self.replica.disconnected, peer)
        self._publish(Disconnected(peer))

    def receive(self, sender: int, messages: Sequence[Message], frame: bytes | None = None) -> None:
        """`frame` is the bytes that they came in. Stop reading a sender while its inbox is full."""
        queued = []
        for message in messages:
            if type(message) in _AT_ONCE:
                self._handle({sender}, message)
                frame = None
                continue
            if type(message) is BulkMessage:
                self.replica.arrived(sender, message)
            queued.append(message)
        self.inbox.put(sender, queued, frame)
        self._ask_for_turn(self._batching.gathering)

    def propose(self, round: int, payload: Blob) -> None:
        self._apply(self.replica.propose, round, payload)
        self._publish(Proposed(round))

    def close(self, round: int) -> None:
        """Stop waiting for the round's missing proposals."""
        self._apply(self.replica.close, round)

    def repair(self, round: int, proposer: int) -> None:
        self._apply(self.replica.repair, round, proposer)

    def adopt(self, states: list[State], snapshot: Snapshot, certificate: Certificate) -> bool:
        """Take a fetched checkpoint, with the states that lead to it. False if it is too late."""
        adopted: bool = self._apply(self.replica.adopt, states, snapshot, certificate)
        if adopted and self._snapshot:
            self._advance(snapshot, "fetched")
        return adopted

    def mend(self, snapshot: Snapshot) -> None:
        """Take the fetched blobs of the state that the replica is in."""
        self._apply(self.replica.mend, snapshot)

    # The loop

    def _apply(self, change: Callable[..., Any], *arguments: object) -> Any:
        self._ask_for_turn()
        return change(*arguments)

    def _ask_for_turn(self, pause: float = 0) -> None:
        if not self._turn_due:
            self._turn_due = True
            self._world.scheduler.later(pause, self._turn)

    def _turn(self) -> None:
        for senders, message in self.inbox.take():
            self._handle(senders, message)
        while self.replica.step:
            self._carry_out(self.replica.step.take())
        self._turn_due = False
        self.outbox.flush()
        self._publish(Settled())
        if self.inbox.queue:
            self._ask_for_turn()

    def _handle(self, senders: Senders, message: Message) -> None:
        self._world.heard(message)
        if isinstance(message, _REQUESTS):
            for sender in senders:
                self._publish(Requested(sender, message))
        else:
            self.replica.receive(senders, message)

    def _carry_out(self, step: Step) -> None:
        self.outbox.put(step)
        for job in step.jobs:
            work = Work("consensus", job.work, job.cost, job.cost > STRIPE, job.proposer)
            self._world.scheduler.submit(work, partial(self._finished, job))
        for event in step.events:
            self._publish(event)
            if type(event) is Decided and event.round == self.replica.state.round + 1:
                self._aggregate(event.payloads)
        for peer, fault in step.faults:
            self._publish(Faulted(peer, fault))
            if fault is Fault.EQUIVOCATION:
                self.replica.accusations()  # raises if there are more than F
        for name in step.counted:
            self._publish(Counted(name))

    def _finished(self, job: Job, result: object) -> None:
        self._apply(self.replica.finish, job, result)

    def _aggregate(self, payloads: Mapping[int, Blob]) -> None:
        def then(after: Snapshot) -> None:
            self.aggregating = False
            if self._apply(self.replica.computed, after):
                self._advance(after, "computed", decided)

        assert self._snapshot is not None
        self.outbox.flush()  # peers may need these votes, and the aggregation may run right here
        decided, self.aggregating = self._world.scheduler.now(), True
        step = partial(self._world.aggregate, self._snapshot, payloads)
        cost = sum(map(len, payloads.values()))
        self._world.scheduler.submit(Work("aggregate", step, cost, touches_disk=True), then)

    def _advance(self, snapshot: Snapshot, cause: str, since: float | None = None) -> None:
        self._snapshot, state = snapshot, snapshot.state
        self.inbox.queue.rank(state.trust, state.presence)
        self._world.scheduler.rank(state.trust, state.presence)
        self._publish(Advanced(snapshot, cause, since or self._world.scheduler.now()))

    def _on_stored(self, items: list[Durable], seconds: float) -> None:
        self._publish(Synced(seconds))
        for item in items:
            match item:
                case Checkpoint(states, _):
                    self._unfinal |= {state.round: state for state in states[-RECENT:]}
                    self._publish(Stored(states))
                case Certificate(round):
                    self._unfinal = {r: s for r, s in self._unfinal.items() if r >= round}
                    self._publish(Final(self._unfinal[round], item))
                case Standing():
                    self._publish(Stood(item))
