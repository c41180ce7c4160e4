"""One simulated node: the real replica, driven as the daemon drives it, on a disk that can fail."""

from functools import partial

from dflc_node.consensus.step import (
    Checkpoint,
    Decided,
    Kept,
    Missing,
    Observe,
    QuorumIn,
    Retire,
    Step,
)
from dflc_node.ledger.state import Snapshot
from dflc_node.replica.replica import Replica
from dflc_node.replica.stored import Stored, live_rounds
from dflc_node.wire.messages import Certificate, Status, Term
from tests.schedules import model


class SimulatedDisk:
    def __init__(self, first):
        self.states = [first]
        self.certificate = None
        self.journal = {}
        self.observing = 0

    def write(self, items):
        for item in items:
            match item:
                case Kept(round, vote):
                    self.journal.setdefault(round, []).append(vote)
                case Checkpoint(states, _):
                    self.states += states
                case Certificate():
                    self.certificate = item
                case Retire(oldest):
                    self.journal = {r: votes for r, votes in self.journal.items() if r >= oldest}
                case Observe(through):
                    self.observing = through

    def tear(self, items, choose):
        """Keep what a commit had written when the power went. `Disk.commit` has this order."""
        writes = [[item] for item in items if isinstance(item, Observe)]
        decided = max((i.states[-1].round for i in items if isinstance(i, Checkpoint)), default=0)
        votes = [item for item in items if isinstance(item, Kept)]
        at_once = [[item for item in items if isinstance(item, Checkpoint | Certificate)]]
        for round in sorted({vote.round for vote in votes}):
            cast = [vote for vote in votes if vote.round == round]
            if round <= decided and not all(type(vote.item) is Term for vote in cast):
                writes += [[vote] for vote in cast]
            else:
                at_once.append(cast)
        while at_once:
            writes.append(at_once.pop(choose(len(at_once))))
        writes += [[item] for item in items if isinstance(item, Retire)]
        for write in writes[: choose(len(writes) + 1)]:
            self.write(write)

    @property
    def final(self):
        return self.certificate.round if self.certificate else 0

    def stored(self):
        oldest = live_rounds(len(self.states) - 1, self.final).start
        journal = {r: list(votes) for r, votes in self.journal.items() if r >= oldest}
        return Stored(self.states[oldest - 1 :], self.certificate, journal, self.observing)


class SimulatedNode:
    def __init__(self, network, index):
        self.network = network
        self.index = index
        self.disk = SimulatedDisk(network.first)
        self.life = 0  # events of an earlier life are void
        self.replica = None

    def start(self):
        network = self.network
        self.member = network.keys.member(self.index)
        self.replica = Replica(
            self.member, network.broadcast, network.model.terms, self.disk.stored(), network.rounds
        )
        self.unsynced = Step()
        self.inbox = {}
        self.begin_round()
        self.flush()

    def crash(self, choose):
        """`choose(n)` says how many of n possible writes reached the disk."""
        self.disk.tear(self.unsynced.persist, choose)
        self.life += 1
        self.replica = None

    def later(self, kind, action, *arguments):
        self.network.schedule(kind, self, partial(action, *arguments))

    def receive(self, sender, message):
        """Under some schedules, equal messages gather their senders as they do in the daemon."""
        if type(message) is Status or not self.network.gathering:
            self.replica.receive({sender}, message)
        elif message in self.inbox:
            self.inbox[message].add(sender)
        else:
            self.inbox[message] = {sender}
            self.later("job", lambda: self.replica.receive(self.inbox.pop(message), message))

    def release(self, step):
        for peers, message in step.send:
            for peer in peers:
                self.emit(peer, message)

    def emit(self, peer, message):
        self.network.post(self.index, peer, message)

    def flush(self):
        if not self.replica.step:
            return
        step = self.replica.step.take()
        if step.persist or self.unsynced.persist:
            if not self.unsynced.persist:
                self.later("sync", self.sync)
            self.unsynced.persist += step.persist
            self.unsynced.send += step.send
        else:
            self.release(step)
        for job in step.jobs:
            self.later("job", self.work, job)
        for event in step.events:
            self.on_event(event)
        self.network.observe(self, step)

    def sync(self):
        batch = self.unsynced.take()
        self.disk.write(batch.persist)
        self.network.check_ledger(self)
        self.release(batch)

    def work(self, job):
        self.replica.finish(job, job.work())

    def on_event(self, event):
        match event:
            case QuorumIn(round):
                self.later("timer", self.replica.close, round)
            case Missing(round, proposer):
                self.later("timer", self.replica.repair, round, proposer)
            case Decided(round, payloads) if round == self.replica.state.round + 1:
                self.later("job", self.aggregate, self.replica.state, payloads)

    def begin_round(self):
        if self.replica.wants_proposal():
            self.later("train", self.propose, self.replica.state.round + 1)

    def propose(self, round):
        # Training again after a crash gives another update.
        text = f"node {self.index}, round {round}, life {self.life}"
        self.replica.propose(round, model.payload(text, self.replica.accusations()))

    def aggregate(self, parent, payloads):
        if self.replica.computed(self.network.model.step(parent, payloads)):
            self.begin_round()

    def catch_up_from(self, peer):
        """The daemon's fetch, less its messages."""
        states = peer.disk.states[: peer.disk.final + 1]
        if self.replica.adopt(states, Snapshot(states[-1], {}), peer.disk.certificate):
            self.network.counted["catch-up"] += 1
            self.begin_round()
