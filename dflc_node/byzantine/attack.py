"""What all attacks share: a first round, and stacking on one another."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine import record
from dflc_node.byzantine.catalogue import KINDS, Flag, Kind
from dflc_node.byzantine.eavesdropping import allies, overhear
from dflc_node.byzantine.insider import Insider
from dflc_node.byzantine.tutor import Tutor
from dflc_node.consensus.context import LocalIdentity
from dflc_node.home.home import Home
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import State
from dflc_node.network.mesh import Mesh
from dflc_node.node.driver.outbox import Send
from dflc_node.node.hooks import FaultHooks
from dflc_node.replica.replica import Replica
from dflc_node.tasks.hosted import HostedTask
from dflc_node.tasks.task import Taint
from dflc_node.wire.blobs import Blob, MakeBlob
from dflc_node.wire.messages import Message


class Role(NamedTuple):
    """What an attack on the model needs, which the simulator can give too."""

    genesis: Genesis
    payloads: Payloads
    make_blob: MakeBlob
    overhear: Callable[[int], list[Blob]]  # waits for a round's honest payloads
    me: int
    allies: Callable[[], Collection[int]]  # the attackers that it knows of
    crafted: dict[type, tuple[int, Blob]]  # each attack's last payload, and its parent's round


class Attack(FaultHooks):
    """Honest before its first round. From then on the four methods below apply."""

    role: Role
    tutor: Tutor  # from its first proposal on

    def __init__(self, flag: Flag) -> None:
        self.start = flag.start
        self.options = flag.options

    def taint(self) -> Taint | None:
        """The change to make to the training data."""
        return None

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        """Alter the change of the parameters in place."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        """The payload to sign."""
        return payload

    def intercept(self, peer: int, message: Message) -> None:
        """Call `self.send` for whatever is to leave."""
        self.send(peer, message)

    def amend(self, payload: Blob, **changes: object) -> Blob:
        """The payload with these fields of its trailer changed."""
        return self.role.make_blob(self.role.payloads.read(payload).amended(**changes))

    def send(self, peer: int, message: Message) -> None:
        self._onward((peer,), message)

    @property
    def active(self) -> bool:
        return self.node.replica.round >= self.start

    def wrap_outbox(self, node: Insider, send: Send) -> Send:
        self.node, self._onward = node, send
        self.me, self.quorums = node.identity.signer.index, node.genesis.membership.quorums
        self.peers = [peer for peer in range(self.quorums.nodes) if peer != self.me]
        self.victims = self.peers[: self.quorums.faulty]  # as many as a quorum can do without
        return send if type(self).intercept is Attack.intercept else self._route

    def taints(self, round: int) -> list[Taint]:
        return [taint] if round >= self.start and (taint := self.taint()) else []

    def update(self, round: int, model: Float32s, change: Float32s) -> None:
        if round >= self.start:
            self.poison(round, model, change)

    def payload(self, parent: State, payload: Blob) -> Blob:
        return self.forge(parent, payload) if parent.round + 1 >= self.start else payload

    def _route(self, peers: Collection[int], message: Message) -> None:
        if max(getattr(message, "round", self.node.replica.round), 1) < self.start:
            self._onward(peers, message)
        else:
            for peer in peers:
                self.intercept(peer, message)


class Stack(FaultHooks):
    def __init__(self, flags: Sequence[Flag], kinds: Mapping[str, Kind] = KINDS) -> None:
        self._flags = sorted(flags, key=lambda flag: list(kinds).index(flag.name))
        self.attacks = [_build(kinds[flag.name], flag) for flag in self._flags]

    def starting(self, home: Home, next_round: int) -> None:
        if self._flags:
            record.add(home.path, home.index, self._flags, next_round)

    def cast(self, role: Role) -> None:
        for attack in self.attacks:
            attack.role = role

    def outbox(
        self,
        genesis: Genesis,
        identity: LocalIdentity,
        payloads: Payloads,
        replica: Replica,
        mesh: Mesh,
    ) -> Send:
        node = Insider(genesis, identity, payloads, replica, mesh)
        send: Send = mesh.send
        spying = partial(overhear, node), identity.signer.index, partial(allies, node)
        self.cast(Role(genesis, payloads, identity.make_blob, *spying, {}))
        for attack in reversed(self.attacks):
            send = attack.wrap_outbox(node, send)
        return send

    def heard(self, message: Message) -> None:
        for attack in self.attacks:
            attack.heard(message)

    def lend(
        self, tasks: Callable[[], Sequence[HostedTask]], update: memoryview, model: memoryview
    ) -> None:
        for attack in self.attacks:
            attack.tutor = Tutor(attack.role.genesis.layout, tasks, update, model)

    def taints(self, round: int) -> list[Taint]:
        return [taint for attack in self.attacks for taint in attack.taints(round)]

    def update(self, round: int, model: Float32s, change: Float32s) -> None:
        for attack in self.attacks:
            attack.update(round, model, change)

    def payload(self, parent: State, payload: Blob) -> Blob:
        for attack in self.attacks:
            payload = attack.payload(parent, payload)
        return payload

    async def run(self) -> None:
        await asyncio.gather(*(attack.run() for attack in self.attacks))


def _build(kind: Kind, flag: Flag) -> Attack:
    module, _, name = kind.where.partition(":")
    attack: Attack = getattr(import_module(module, __package__), name)(flag)
    return attack
