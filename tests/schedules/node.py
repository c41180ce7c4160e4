"""One simulated node: the real driver and replica, on a disk that can fail."""

from functools import partial

from dflc_node.consensus.step import (
    Checkpoint,
    JournalEntry,
    Missing,
    PeerMarks,
    QuorumIn,
    Retire,
    Standing,
)
from dflc_node.ledger.state import Snapshot
from dflc_node.node.driver.driver import Driver, World
from dflc_node.node.events import Advanced, Counted, Events, Faulted
from dflc_node.node.events import Stored as StatesStored
from dflc_node.replica.replica import Replica
from dflc_node.replica.stored import Stored, live_rounds
from dflc_node.wire.messages import Certificate, Term
from tests.schedules import model


class SimulatedDisk:
    size = 0

    def __init__(self, first):
        self.states = [first]
        self.certificate = None
        self.journal = {}
        self.marks = {}  # by round, as they lie in the journal
        self.standing = Standing()

    def copy(self):
        twin = SimulatedDisk(None)
        twin.states, twin.certificate = list(self.states), self.certificate
        twin.journal = {round: list(votes) for round, votes in self.journal.items()}
        twin.marks, twin.standing = dict(self.marks), self.standing
        return twin

    def cost(self, items):
        return 0

    def prune(self):
        pass

    def commit(self, items):
        for item in items:
            match item:
                case JournalEntry(round, vote):
                    self.journal.setdefault(round, []).append(vote)
                case PeerMarks(round, marks):
                    self.marks[round] = self.marks.get(round, {}) | marks
                case Checkpoint(states, _):
                    self.states += states
                case Certificate():
                    self.certificate = item
                case Retire(oldest):
                    self.journal = {r: votes for r, votes in self.journal.items() if r >= oldest}
                    self.marks = {r: marks for r, marks in self.marks.items() if r >= oldest}
                case Standing():
                    self.standing = item

    def tear(self, items, choose):
        """Keep what a commit had written when the power went. `Disk.commit` has this order."""
        writes = [[item] for item in items if isinstance(item, Standing)][-1:]
        decided = max((i.states[-1].round for i in items if isinstance(i, Checkpoint)), default=0)
        votes = [item for item in items if isinstance(item, JournalEntry | PeerMarks)]
        at_once = [[item for item in items if isinstance(item, Checkpoint | Certificate)]]
        for round in sorted({vote.round for vote in votes}):
            cast = [vote for vote in votes if vote.round == round]
            if round <= decided and any(
                type(v) is JournalEntry and type(v.item) is not Term for v in cast
            ):
                writes += [[vote] for vote in cast]
            else:
                at_once.append(cast)
        while at_once:
            writes.append(at_once.pop(choose(len(at_once))))
        writes += [[item] for item in items if isinstance(item, Retire)]
        for write in writes[: choose(len(writes) + 1)]:
            self.commit(write)

    @property
    def final(self):
        return self.certificate.round if self.certificate else 0

    def stored(self):
        oldest = live_rounds(len(self.states) - 1, self.final).start
        journal = {r: list(votes) for r, votes in self.journal.items() if r >= oldest}
        marks = dict(self.standing.marks)
        for peer, mark in (pair for held in self.marks.values() for pair in held.items()):
            marks[peer] = max(marks.get(peer, mark), mark)
        standing = self.standing._replace(marks=marks)
        return Stored(self.states[oldest - 1 :], self.certificate, journal, standing)


class SimulatedNode:
    """The driver's scheduler and network, and a stand-in for the trainer and the timers."""

    def __init__(self, network, index):
        self.network = network
        self.index = index
        self.disk = SimulatedDisk(network.first)
        self.life = 0  # events of an earlier life are void
        self.replica = None

    def start(self, **found):
        """`found` overrides what the disk says of itself."""
        network, events = self.network, Events()
        self.identity = network.keys.identity(self.index)
        stored = self.disk.stored()._replace(**found)
        self.replica = Replica(
            self.identity, network.broadcast, network.model.config, stored, network.rounds
        )
        self.at_once = []
        world = World(self.disk, self.send, self, self.aggregate)
        self.driver = driver = Driver(self.replica, world, events, "trust", load=0)
        events.on(QuorumIn, lambda event: self.schedule("timer", driver.close, event.round))
        events.on(Missing, lambda e: self.schedule("timer", driver.repair, e.round, e.proposer))
        events.on(Advanced, self.begin_round)
        events.on(StatesStored, lambda _: network.check_ledger(self))
        events.on(Faulted, partial(network.blamed, self))
        events.on(Counted, partial(network.count, self))
        driver.start(Snapshot(self.replica.state, {}))
        self.flush()

    @property
    def unsynced(self):
        """What the commit that is under way would store."""
        batch = self.driver.outbox.committing
        return [] if batch is None else batch.persist

    def crash(self, choose):
        """`choose(n)` says how many of n possible writes reached the disk."""
        self.disk.tear(self.unsynced, choose)
        self.life += 1
        self.replica = None

    def schedule(self, kind, action, *arguments):
        self.network.schedule(kind, self, partial(action, *arguments))

    def flush(self):
        while self.at_once:
            self.at_once.pop(0)()

    # The driver's scheduler

    def now(self):
        return self.network.now

    def later(self, seconds, action):
        """Under some schedules turns come late, so that messages and writes gather."""
        wanted = [action]

        def run():
            if wanted:
                action()

        if self.network.gathering:
            self.schedule("job", run)
        else:
            self.at_once.append(run)
        return wanted.clear

    def submit(self, work, then):
        if work.run == self.disk.prune:
            then(None)
        else:
            self.schedule("sync" if work.lane == "store" else "job", lambda: then(work.run()))

    def rank(self, trust, presence):
        pass

    # The rest of its world

    def receive(self, sender, message):
        self.driver.receive(sender, [message])

    def send(self, peers, message):
        for peer in peers:
            self.emit(peer, message)

    def emit(self, peer, message):
        self.network.post(self.index, peer, message)

    def aggregate(self, before, payloads):
        return self.network.model.step(before.state, payloads)

    def begin_round(self, event):
        if self.replica.wants_proposal():
            self.schedule("train", self.propose, self.replica.state.round + 1)

    def propose(self, round):
        # Training again after a crash gives another update.
        text = f"node {self.index}, round {round}, life {self.life}"
        self.driver.propose(round, model.payload(text, self.replica.accusations()))

    def catch_up_from(self, peer):
        """State sync, less its messages."""
        states = peer.disk.states[: peer.disk.final + 1]
        if self.driver.adopt(states, Snapshot(states[-1], {}), peer.disk.certificate):
            self.network.counted["catch-up"] += 1
