"""What all attacks share: a first round, and stacking on one another."""

import asyncio
from collections.abc import Sequence
from importlib import import_module

from dflc_node.aggregation.layout import Weights
from dflc_node.byzantine.catalogue import KINDS, Flag
from dflc_node.ledger.state import State
from dflc_node.node.conduct import Conduct, Insider, Send
from dflc_node.wire.blobs import Blob
from dflc_node.wire.messages import Message


class Attack(Conduct):
    """Honest before its first round. From then on the three methods below apply."""

    def __init__(self, flag: Flag) -> None:
        self.start = flag.start
        self.options = flag.options

    def poison(self, update: Weights) -> None:
        """Change the update in place."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        """The payload to sign."""
        return payload

    def intercept(self, peer: int, message: Message) -> None:
        """Call `self.send` for whatever is to leave."""
        self.send(peer, message)

    @property
    def active(self) -> bool:
        return self.node.replica.round >= self.start

    def outbox(self, node: Insider, send: Send) -> Send:
        self.node, self.send = node, send
        self.me, self.quorums = node.member.signer.index, node.genesis.quorums
        self.peers = [peer for peer in range(self.quorums.nodes) if peer != self.me]
        self.victims = self.peers[: self.quorums.faulty]  # as many as a quorum can do without
        return self._route

    def update(self, round: int, update: Weights) -> None:
        if round >= self.start:
            self.poison(update)

    def payload(self, parent: State, payload: Blob) -> Blob:
        return self.forge(parent, payload) if parent.round + 1 >= self.start else payload

    def _route(self, peer: int, message: Message) -> None:
        applies = getattr(message, "round", self.node.replica.round) >= self.start
        (self.intercept if applies else self.send)(peer, message)


class Stack(Conduct):
    def __init__(self, flags: Sequence[Flag]) -> None:
        self._attacks = [_build(f) for f in sorted(flags, key=lambda f: list(KINDS).index(f.name))]

    def outbox(self, node: Insider, send: Send) -> Send:
        for attack in reversed(self._attacks):
            send = attack.outbox(node, send)
        return send

    def heard(self, sender: int, message: Message) -> None:
        for attack in self._attacks:
            attack.heard(sender, message)

    def update(self, round: int, update: Weights) -> None:
        for attack in self._attacks:
            attack.update(round, update)

    def payload(self, parent: State, payload: Blob) -> Blob:
        for attack in self._attacks:
            payload = attack.payload(parent, payload)
        return payload

    async def run(self) -> None:
        await asyncio.gather(*(attack.run() for attack in self._attacks))


def _build(flag: Flag) -> Attack:
    module, _, name = KINDS[flag.name].where.partition(":")
    attack: Attack = getattr(import_module(f"{__package__}.{module}"), name)(flag)
    return attack
