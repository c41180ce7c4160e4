"""Attacks on reliable broadcast."""

import numpy as np
from msgspec.structs import replace

from dflc_node.aggregation.layout import raw
from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.catalogue import Flag
from dflc_node.consensus.broadcast import Dispersal
from dflc_node.consensus.coded import CodedBroadcast, sign_fragments
from dflc_node.consensus.subset import BROADCASTS
from dflc_node.ledger.state import State
from dflc_node.wire.blobs import Blob, in_memory
from dflc_node.wire.messages import BulkMessage, Message, Proposal, Repair, Shard


def offer_in(message: Message, proposer: int, peer: int) -> Proposal | Shard | None:
    """The head of a message in which the proposer hands this peer its payload or fragment."""
    match message:
        case BulkMessage(Proposal() as head) if head.proposer == proposer:
            return head
        case BulkMessage(Shard() as shard) if (shard.proposer, shard.index) == (proposer, peer):
            return shard
    return None


def corrupted(blob: Blob) -> Blob:
    return in_memory([raw(~np.frombuffer(blob.data, np.uint8))])


class _TwoFaced(Attack):
    """Keeps a second signed version of each of its last proposals."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self.versions: dict[int, Dispersal] = {}

    def remember(self, version: Dispersal) -> None:
        round = version.header.round
        self.versions = {r: v for r, v in self.versions.items() if r >= round - 1}
        self.versions[round] = version


class Equivocate(_TwoFaced):
    def forge(self, parent: State, payload: Blob) -> Blob:
        parts, identity = self.node.payloads.read(payload), self.node.identity
        opposite = raw(~parts.update.mantissas) if parts.update else b""
        trailer = replace(parts.trailer, delay=parts.trailer.delay // 2 or 1 - parts.trailer.delay)
        twin = identity.make_blob([opposite, parts.body[len(opposite) :], trailer.framed()])
        disperse = BROADCASTS[self.node.genesis.settings.broadcast].disperse
        self.remember(disperse(identity, parent.round + 1, parent.digest, twin))
        return payload

    def intercept(self, peer: int, message: Message) -> None:
        offer = offer_in(message, self.me, peer)
        if offer and offer.round in self.versions and peer in (self.peers[1::2] or self.peers):
            message = self.versions[offer.round].bulks[peer]
        self.send(peer, message)


class Withhold(Attack):
    """With its own ECHO, Q - 1 peers make a quorum. The other F have to repair."""

    def intercept(self, peer: int, message: Message) -> None:
        repair = isinstance(message, BulkMessage) and isinstance(message.head, Repair)
        if not repair and not (offer_in(message, self.me, peer) and peer in self.victims):
            self.send(peer, message)


class BadFragments(_TwoFaced):
    """In direct broadcast it forces repairs and spoils them; in coded, it signs no codeword."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        if self.node.genesis.settings.broadcast == "coded":
            identity, where = self.node.identity, (parent.round + 1, parent.digest)
            *rest, last = (p.body for p in CodedBroadcast.disperse(identity, *where, payload).bulks)
            self.remember(
                sign_fragments(identity.signer, *where, payload, [*rest, corrupted(last)])
            )
        return payload

    def intercept(self, peer: int, message: Message) -> None:
        match message:
            case BulkMessage(Proposal()) if peer in self.victims:
                return
            case BulkMessage(Shard() as own) if (
                own.proposer == self.me and own.round in self.versions
            ):
                message = self.versions[own.round].bulks[own.index]
            case BulkMessage(Repair() | Shard() as head, body):
                message = BulkMessage(head, corrupted(body))
        self.send(peer, message)
