"""Single protocol objects, with the test playing the network and the other nodes."""

from dflc_node.consensus.agreement import Agreement
from dflc_node.consensus.context import Context, RoundConfig
from dflc_node.consensus.subset import BROADCASTS, CommonSubset
from dflc_node.wire.messages import BulkMessage, Term
from tests.schedules.keys import keyring
from tests.schedules.model import Model

PARENT = b"p" * 32


def context(nodes, me, round=1, excluded=()):
    keys = keyring(nodes)
    config = RoundConfig(
        keys.membership, round, PARENT, frozenset(excluded), Model(keys.membership).check
    )
    return Context(keys.identity(me), config, voting=True)


class Voter:
    """One node's agreement on proposer 0."""

    def __init__(self, nodes=7, me=0, round=1):
        self.context = context(nodes, me, round)
        self.agreement = Agreement(self.context, 0)
        self.faults = self.context.step.faults

    def hear(self, senders, vote):
        for sender in senders:
            if isinstance(vote, Term):
                self.agreement.on_term({sender}, vote.bit)
            else:
                self.agreement.on_ballot({sender}, vote)

    def hear_self(self):
        while self.context.own:
            self.hear([self.context.me], self.context.own.popleft())

    def sent(self, kind=object):
        return [vote for _, vote in self.context.history if isinstance(vote, kind)]


class Participant:
    """One node's whole round. Its jobs run at once."""

    def __init__(self, nodes=7, me=0, broadcast="direct", excluded=()):
        self.context = context(nodes, me, excluded=excluded)
        self.keys = keyring(nodes)
        self.broadcast = BROADCASTS[broadcast]
        self.subset = CommonSubset(self.context, self.broadcast)
        self.step = self.context.step
        for peer in set(range(nodes)) - {me}:
            self.subset.admit(peer)

    def dispersal(self, proposer, payload, parent=PARENT):
        return self.broadcast.disperse(self.keys.identity(proposer), 1, parent, payload)

    def hear(self, senders, message):
        for sender in senders:
            self.subset.receive({sender}, message)
            self.work()

    def work(self):
        while self.step.jobs:
            job = self.step.jobs.pop(0)
            self.subset.finish(job, job.work())

    def sent(self, kind):
        """Each recipient of each message of that kind, with the message."""
        each = ((to, message) for peers, message in self.step.send for to in sorted(peers))
        named = ((to, m, m.head if isinstance(m, BulkMessage) else m) for to, m in each)
        return [(to, message) for to, message, head in named if isinstance(head, kind)]

    def events(self, kind):
        return [event for event in self.step.events if isinstance(event, kind)]
