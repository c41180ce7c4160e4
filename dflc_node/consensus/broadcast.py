"""Bracha's reliable broadcast on digests: the part that direct and coded broadcast share.

An honest node echoes one digest, and two quorums share an honest node, so only one digest can
gather Q ECHO. The first honest READY needs those, and later ones need an honest READY, so all
honest READY name that digest. A node commits at 2F + 1 READY. F + 1 of them are honest and reach
everyone, who then send READY too: if one honest node commits, all do. And of the Q that echoed, at
least k = N - 2F are honest and hold their data on disk, so the payload can always be rebuilt.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from dflc_node.consensus.context import Context, LocalIdentity
from dflc_node.consensus.erasure import ErasureCode
from dflc_node.consensus.tally import Senders, Tally
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import BulkMessage, Echo, FetchPayload, Header, Proof, Ready


class Claim(NamedTuple):
    """What an ECHO vouches for."""

    digest: bytes
    length: int


class Dispersal(NamedTuple):
    """A signed payload, and what each node is sent of it."""

    header: Header
    payload: Blob
    bulks: list[BulkMessage]


class Broadcast(ABC):
    DISPERSAL_COST = 1  # passes over the payload

    def __init__(self, context: Context, proposer: int) -> None:
        self._context = context
        self._quorums = context.quorums
        self._proposer = proposer
        self._code = ErasureCode(context.quorums)
        self._header: Header | None = None  # the first that was validly signed
        self._echoes: Tally[Claim | None] = Tally()  # None: the sender spoiled its slot
        self._readies: Tally[bytes] = Tally()
        self._ready_sent = False
        self.offered = False  # the proposer has used its one slot
        self.checking = False
        self._payloads: dict[bytes, Blob] = {}  # the one offered, and the one committed
        self._answered: set[tuple[int, bool]] = set()  # (peer, whole): once per connection
        self.committed: bytes | None = None

    @staticmethod
    @abstractmethod
    def disperse(identity: LocalIdentity, round: int, parent: bytes, payload: Blob) -> Dispersal:
        """Sign a payload and cut it up for sending. It touches no state, and may take long."""

    @abstractmethod
    def _on_echo(self, senders: Senders, header: Header) -> None: ...

    @abstractmethod
    def _on_message(self, sender: int, message: FetchPayload | BulkMessage) -> None: ...

    @abstractmethod
    def _vouch(self, bulk: BulkMessage) -> None:
        """Echo what the proposer sent, which is journalled."""

    @abstractmethod
    def _progress(self) -> None:
        """Act on the echoes and the commit so far."""

    @abstractmethod
    def repair(self) -> None:
        """The payload is chosen, and waiting has not brought it."""

    def forget(self, peer: int) -> None:
        """The peer's connection broke, so answers to it may be lost."""
        self._answered -= {(peer, False), (peer, True)}

    @property
    def payload(self) -> Blob | None:
        return None if self.committed is None else self._payloads.get(self.committed)

    def propose(self, dispersal: Dispersal) -> None:
        """Send this node's own payload, which is journalled."""
        self.offered = True
        self._payloads[dispersal.header.digest] = dispersal.payload
        for peer, bulk in enumerate(dispersal.bulks):
            if peer != self._proposer:
                self._context.tell(peer, bulk)
        self._vouch(dispersal.bulks[self._proposer])

    def receive(self, senders: Senders, message: Echo | FetchPayload | BulkMessage) -> None:
        if type(message) is Echo:
            self._on_echo(senders, message.header)
        else:
            for sender in senders:
                self._on_message(sender, message)
        self._progress()

    def restore(self, item: Ready | BulkMessage) -> None:
        """Take up something that this node journalled before it crashed."""
        if isinstance(item, Ready):
            self._ready_sent = True
            self._context.repeat(item)
        else:
            self.offered = True
            self._vouch(item)

    def has_echoed(self, peer: int) -> bool:
        return peer in self._echoes.voters

    def on_ready(self, senders: Senders, digest: bytes) -> None:
        self._context.blame_all(self._readies.add(senders, digest), Fault.CONFLICTING_VOTE)
        supporters = self._readies.count(digest)
        if supporters >= self._quorums.one_honest:
            self._send_ready_once(digest)
        if supporters >= self._quorums.honest_majority and self.committed is None:
            self.committed = digest
            self._progress()

    def _send_ready_once(self, digest: bytes) -> None:
        if not self._ready_sent:
            self._ready_sent = True
            self._context.vote(Ready(self._context.round, self._proposer, digest))

    def _count_echo(self, senders: Senders, header: Header) -> bool:
        """True if it is valid, and the first ECHO of some sender."""
        claim, fresh = Claim(header.digest, header.length), senders - self._echoes.voters
        valid = bool(fresh) and self._witness(fresh, header)
        self._echoes.add(fresh, claim if valid else None)
        if repeaters := senders - fresh:
            self._context.blame_all(self._echoes.add(repeaters, claim), Fault.CONFLICTING_VOTE)
        return valid

    def _backed_by(self, count: int, digest: bytes | None = None) -> Claim | None:
        """The claim that `count` nodes have echoed, for any digest or the given one."""
        for claim, echoes in self._echoes.backers.items():
            if claim and len(echoes) >= count and digest in (None, claim.digest):
                return claim
        return None

    def _take_offer(self, sender: int, header: Header) -> bool:
        """True for the proposer's first offer, if it is signed and builds on this node's state."""
        if sender != self._proposer:
            self._context.blame(sender, Fault.MALFORMED)
            return False
        first, self.offered = not self.offered, True
        if not self._witness({sender}, header) or not first:
            return False
        if header.parent != self._context.config.parent:
            self._context.blame(sender, Fault.BAD_PAYLOAD)
            return False
        return True

    def _witness(self, senders: Senders, header: Header) -> bool:
        """Check a header's signature, and keep it as evidence."""
        if header == self._header:
            return True
        own = senders == {self._context.me}  # this node has signed or checked what it says
        if not own and not self._context.membership.valid_header(header):
            self._context.blame_all(senders, Fault.BAD_SIGNATURE)
            return False
        evidence, signer = self._context.identity.evidence, self._proposer
        if self._header is None:
            self._header = header
            evidence.witness(header)
        elif signer not in evidence.proofs and self._context.membership.conflict(
            self._header, header
        ):
            evidence.proofs[signer] = Proof(self._header, header)
            self._context.blame(signer, Fault.EQUIVOCATION)
        return True
