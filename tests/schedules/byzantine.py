"""Byzantine nodes that send arbitrary well-formed messages, with their real keys."""

from msgspec.structs import replace

from dflc_node.byzantine.broadcasts import corrupted, offer_in
from dflc_node.consensus.coded import CodedBroadcast, sign_fragments
from dflc_node.wire.blobs import in_memory
from dflc_node.wire.messages import (
    ONLY,
    Attest,
    Aux,
    BulkMessage,
    BVal,
    Certificate,
    CoinShare,
    Conf,
    Echo,
    FetchPayload,
    Mark,
    Ready,
    Repair,
    Status,
    Term,
)
from tests.schedules import model
from tests.schedules.node import SimulatedNode
from tests.schedules.schedulers import Split


class ByzantineNode(SimulatedNode):
    """Runs a replica so that it knows what is plausible, and tampers with all that leaves it."""

    def __init__(self, network, index):
        super().__init__(network, index)
        self.rng = rng = network.rng
        self.dropping = rng.choice((0, 0, 0.1, 0.5, 1))
        self.twisting = rng.choice((0, 0.2, 0.6, 1))
        self.inventing = rng.choice((0, 0.05, 0.3))
        self.two_faced = rng.choice((0, 0, 0.3, 0.5))
        self.splitting = rng.random() < 0.6  # if the scheduler is trying to split the votes
        self.versions = {}

    def emit(self, peer, message):
        chance = self.rng.random
        if self.splitting and isinstance(self.network.scheduler, Split):
            messages = self.split(peer, message)
        elif isinstance(message, Status):
            messages = [message, self.twist(message)] if chance() < self.twisting / 4 else [message]
        elif (offer := offer_in(message, self.index, peer)) and chance() < self.two_faced:
            messages = [self.version(offer.header).bulks[peer]]
        else:
            messages = [message] * (chance() >= self.dropping)
            if chance() < self.twisting:
                messages = [self.twist(message), *messages[: self.rng.randrange(2)]]
            if chance() < self.inventing:
                messages.append(self.invent())
        for each in messages:
            super().emit(peer, each)

    def split(self, peer, message):
        """Behave in the broadcast, and back whichever bit the scheduler wants this peer to see."""
        if not isinstance(message, BVal | Aux | Conf):
            return [] if isinstance(message, Term) else [message]
        where = (message.round, message.proposer, message.epoch)
        bit = self.network.scheduler.favourite(peer, message)
        return [
            BVal(*where, bit),
            Conf(*where, ONLY[bit]) if type(message) is Conf else Aux(*where, bit),
        ]

    def version(self, header):
        """Another signed proposal for the same round: valid, invalid, misplaced or no codeword."""
        kind = self.rng.choice(("valid", "valid", "invalid", "misplaced", "no codeword"))
        if (header.round, kind) not in self.versions:
            body = in_memory([b"\xc1 invalid"]) if kind == "invalid" else model.payload(kind)
            parent = bytes(32) if kind == "misplaced" else header.parent
            made = self.network.broadcast.disperse(self.identity, header.round, parent, body)
            if kind == "no codeword" and self.network.broadcast is CodedBroadcast:
                *rest, last = (bulk.body for bulk in made.bulks)
                fragments = [*rest, corrupted(last)]
                made = sign_fragments(self.identity.signer, header.round, parent, body, fragments)
            self.versions[header.round, kind] = made
        return self.versions[header.round, kind]

    def twist(self, message):
        rng = self.rng
        match message:
            case BVal() | Aux() | Term():
                return replace(message, bit=1 - message.bit)
            case Conf():
                return replace(message, bits=rng.randint(1, 3))
            case CoinShare():
                return replace(message, share=rng.randbytes(96))
            case Echo(header) if header.proposer == self.index:
                return Echo(self.version(header).header)
            case Echo(header):
                return Echo(replace(header, length=header.length + 1))
            case Ready():
                others = [v.header.digest for v in self.versions.values()]
                return replace(message, digest=rng.choice([bytes(32), *others]))
            case FetchPayload():
                return replace(message, whole=not message.whole)
            case BulkMessage(head, body):
                return BulkMessage(head, rng.choice([corrupted(body), in_memory([body.data[1:]])]))
            case Attest() if rng.random() < 0.5:
                return self.identity.signer.attest(message.round, bytes(32))
            case Attest():
                return replace(message, signature=bytes(64))
            case Status():
                own = self.identity.signer.attest(message.round + 5, bytes(32))
                signatures = ((self.index, own.signature),) * self.network.quorums.one_honest
                forged = Certificate(own.round, own.state, signatures)
                return replace(message, round=message.round + rng.randrange(3), certificate=forged)
            case Mark():
                return replace(message, run=message.run + rng.randrange(3), tag=bytes(16))

    def invent(self):
        rng = self.rng
        where = (self.replica.round + rng.choice((-1, 0, 0, 0, 1, 7)), self.any_proposer())
        epoch, bit = rng.randrange(6), rng.randrange(2)
        options = (
            BVal(*where, epoch, bit),
            Aux(*where, epoch, bit),
            Conf(*where, epoch, rng.randint(1, 3)),
            Term(*where, bit),
            Ready(*where, bytes(32)),
            FetchPayload(*where, bool(bit)),
            BulkMessage(Repair(*where, bool(bit)), model.payload("unasked")),
        )
        invented = rng.choice(options)
        return invented if invented.round >= 0 else Term(0, 0, bit)

    def any_proposer(self):
        return self.rng.randrange(self.network.quorums.nodes + 1)
