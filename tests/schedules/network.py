"""The simulated network, and the claims that it checks on every run."""

import random
from collections import Counter
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import count

from dflc_node.consensus.subset import BROADCASTS
from dflc_node.ledger.state import State
from dflc_node.wire.messages import (
    Attest,
    Aux,
    BulkMessage,
    CoinShare,
    Conf,
    Echo,
    Mark,
    Proposal,
    Ready,
    Shard,
    Status,
    Term,
)
from tests.schedules.byzantine import ByzantineNode
from tests.schedules.keys import keyring
from tests.schedules.model import Model
from tests.schedules.node import SimulatedNode
from tests.schedules.schedulers import SCHEDULERS

MAX_EVENTS = 1_000_000
KEY_VARIANTS = 8


class SimulatedNetwork:
    def __init__(
        self, nodes, seed, *, byzantine=0, broadcast="direct", scheduler="Reorder", rounds=2
    ):
        self.rng = random.Random(seed)
        self.keys = keyring(nodes, seed % KEY_VARIANTS)
        self.quorums = self.keys.membership.quorums
        self.model = Model(self.keys.membership)
        self.broadcast = BROADCASTS[broadcast]
        self.rounds = rounds
        self.first = State.first(self.keys.genesis, bytes(32), nodes)
        self.byzantine = set(self.rng.sample(range(nodes), byzantine))
        self.nodes = [
            (ByzantineNode if i in self.byzantine else SimulatedNode)(self, i) for i in range(nodes)
        ]
        self.honest = [node for node in self.nodes if node.index not in self.byzantine]
        self.scheduler = SCHEDULERS[scheduler](self)
        self.gathering = seed % 3 == 2
        self.now = 0.0
        self.events = 0
        self.last = None  # the node of the last event
        self.counted = Counter()
        self.faults = set()  # (peer, fault), as seen by honest nodes
        self.history = [self.first]
        self.said = {}  # (sender, slot): value, for every honest signature and vote
        self._checked = None
        self._queue = []
        self._order = count()
        self._sessions = {}  # (sender, receiver): the session's number
        self.marks_lead = False  # no vote overtakes its mark, as on TCP. Restores rely on that
        self._marks = {}  # (sender, receiver): when its last mark arrives
        self._statuses = {}  # (sender, receiver): when its last status arrives
        for node in self.nodes:
            self.restart(node.index)

    # What a test can do

    def run_until(self, condition):
        while self._queue and not condition():
            self.now, _, node, life, action, _ = heappop(self._queue)
            if node.life == life and node.replica:
                self.events += 1
                assert self.events < MAX_EVENTS, "the run does not end"
                self.last = node
                action()
                node.flush()

    def run_to_end(self):
        """Nodes catch up only when nothing else can happen, unless a test made them sooner."""
        self.run_until(lambda: False)
        while any(self.catch_up(node) for node in self.nodes):
            self.run_until(lambda: False)
        for node in self.honest:
            assert node.disk.final == self.rounds, f"node{node.index} is stuck: {self.progress()}"

    def crash(self, index, choose=None):
        self.nodes[index].crash(choose or self.rng.randrange)
        for peer in range(self.quorums.nodes):
            self.cut(index, peer)

    def restore(self, index, backup):
        """Put a copy of a disk back. Its node may then repeat what no honest peer remembers."""
        self.nodes[index].disk = backup.copy()
        self.said = {slot: value for slot, value in self.said.items() if slot[0] != index}

    def restart(self, index, **found):
        node = self.nodes[index]
        node.start(**found)
        for peer in self.nodes:
            if peer.replica and peer is not node:
                self.connect(index, peer.index)

    def cut(self, a, b):
        """Break a connection. What was under way on it is lost."""
        for one, other in ((a, b), (b, a)):
            if self._sessions.pop((one, other), None) is not None and self.nodes[one].replica:
                self.nodes[one].driver.disconnected(other)
                self.nodes[one].flush()

    def connect(self, a, b):
        self._sessions[a, b] = self._sessions[b, a] = next(self._order)
        for one, other in ((a, b), (b, a)):
            self.nodes[one].driver.connected(other)
            self.nodes[one].flush()

    def catch_up(self, node):
        replica = node.replica
        if not replica or replica.finality.certified_round <= replica.state.round:
            return False
        peer = max(self.honest, key=lambda peer: peer.disk.final)
        if peer.disk.final <= replica.state.round:
            return False
        node.catch_up_from(peer)
        node.flush()
        return True

    def progress(self):
        return [(n.replica.round, n.disk.final) if n.replica else None for n in self.nodes]

    # What nodes and schedulers call

    def schedule(self, kind, node, action):
        at = self.now + self.scheduler.delay(kind, None, node.index, None)
        heappush(self._queue, (at, next(self._order), node, node.life, action, None))

    def post(self, sender, receiver, message):
        if message is not self._checked and sender not in self.byzantine:
            self._check_consistent(sender, message)
            self._checked = message
        link = (sender, receiver)
        if link in self._sessions:
            at = self.now + self.scheduler.delay("message", sender, receiver, message)
            if type(message) is Status:  # which relies on the order of TCP
                at = self._statuses[link] = max(at, self._statuses.get(link, 0))
            if self.marks_lead and type(message) is not BulkMessage:
                at = max(at, self._marks.get(link, 0))
                if type(message) is Mark:
                    self._marks[link] = at
            node, deliver = (
                self.nodes[receiver],
                partial(self._deliver, link, self._sessions[link], message),
            )
            heappush(self._queue, (at, next(self._order), node, node.life, deliver, message))

    def hasten(self, wanted):
        self._queue = [(self.now, *e[1:]) if wanted(e[-1]) else e for e in self._queue]
        heapify(self._queue)

    def _deliver(self, link, session, message):
        if self._sessions.get(link) == session:
            self.nodes[link[1]].receive(link[0], message)

    # The claims

    def count(self, node, event):
        self.counted[event.name] += node.index not in self.byzantine

    def blamed(self, node, event):
        peer, fault, _ = event
        if node.index not in self.byzantine:
            assert peer in self.byzantine, f"node{node.index} blames honest node{peer}: {fault}"
            self.faults.add((peer, fault))

    def check_ledger(self, node):
        if node.index not in self.byzantine:
            for state in node.disk.states[-4:]:  # each names its parent's hash
                self._check_state(node, state)

    def _check_state(self, node, state):
        if state.round == len(self.history):
            assert len(state.subset) >= self.quorums.quorum, f"the subset is too small: {state}"
            assert state.excluded <= self.byzantine, f"an honest node is excluded: {state}"
            for proposer, digest in state.subset:
                assert proposer not in self.history[-1].excluded, "an excluded node proposed"
                own = self.said.get((proposer, "payload", state.round), digest)
                assert own == digest, f"node{proposer}'s payload was replaced"
            self.history.append(state)
        assert state == self.history[state.round], (
            f"node{node.index} disagrees in round {state.round}"
        )

    def _check_consistent(self, sender, message):
        """No honest node ever signs or votes twice differently."""
        match message:
            case Aux() | Conf() | CoinShare():
                slot = (sender, type(message), message.round, message.proposer, message.epoch)
            case Echo() | Ready() | Term():
                slot = (sender, type(message), message.round, message.proposer)
            case Attest():
                slot = (sender, Attest, message.round)
            case BulkMessage(Proposal(header) | Shard(header) as head, body):
                if isinstance(head, Proposal):
                    self.said[sender, "payload", header.round] = body.digest
                slot, message = (sender, BulkMessage, header.round, header.proposer), header
            case _:
                return
        assert self.said.setdefault(slot, message) == message, f"node{sender} changed {slot}"
