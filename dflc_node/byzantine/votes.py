"""Attacks on agreement and on finality."""

import random

from msgspec.structs import replace

from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.broadcasts import corrupted, offer_in
from dflc_node.byzantine.catalogue import Flag
from dflc_node.wire.messages import (
    BOTH,
    Attest,
    Aux,
    Ballot,
    BulkMessage,
    BVal,
    CoinShare,
    Conf,
    Echo,
    FetchCheckpoint,
    Fetched,
    Message,
    Ready,
    Shard,
    Term,
)


class ConflictingVotes(Attack):
    def intercept(self, peer: int, message: Message) -> None:
        votes = [message]
        match message:
            case BVal() | Aux() | Term():
                votes.append(replace(message, bit=1 - message.bit))
            case Conf():
                votes.append(replace(message, bits=message.bits % BOTH + 1))
            case Ready():
                votes.append(replace(message, digest=message.digest[::-1]))
        # The first counts, so half of the peers take one and half the other.
        for vote in votes if peer % 2 else reversed(votes):
            self.send(peer, vote)


class BadCheckpoint(Attack):
    def intercept(self, peer: int, message: Message) -> None:
        match message:
            case BulkMessage(Fetched(request) as head, body) if (
                type(request) is not FetchCheckpoint
            ):
                message = BulkMessage(head, corrupted(body))
            case Attest():
                self.send(peer, message)
                message = self.node.identity.signer.attest(message.round, message.state[::-1])
        self.send(peer, message)


class BadCoin(Attack):
    """Shares are looked at only when a coin is needed, so it has to bring that about.

    It takes its own broadcast to the brink: F peers have sent READY, and one more would commit it.
    Then it sends that READY just as the grace runs out. Some honest nodes vote for and some
    against, and the two fixed coins cannot settle that.
    """

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag)
        self._held: list[tuple[int, Message]] = []

    def intercept(self, peer: int, message: Message) -> None:
        named = message.head if isinstance(message, BulkMessage) else message
        if isinstance(message, CoinShare):
            message = replace(message, share=random.randbytes(len(message.share)))
        elif getattr(named, "proposer", None) != self.me:
            pass
        elif offer := offer_in(message, self.me, peer):
            self.send(peer, CoinShare(offer.round, self.me, 2, random.randbytes(96)))
            if peer in self.victims:
                return
        elif isinstance(named, Echo | Shard) and peer not in self.peers[-self.quorums.faulty :]:
            return
        elif isinstance(message, Ready):
            self._held.append((peer, message))
            return
        elif isinstance(message, Ballot | Term):
            return
        self.send(peer, message)

    def heard(self, message: Message) -> None:
        if isinstance(message, BVal) and message.proposer == self.me and self._held:
            held, self._held = self._held, []
            for peer, ready in held:
                self.send(peer, ready)
