"""What happens to a round's payloads: dflc's own step, or one of the baselines."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dflc_node.aggregation.exact import lower_median
from dflc_node.aggregation.layout import Float32s, raw
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import Snapshot
from dflc_node.ledger.transition import Transition
from dflc_node.wire.blobs import Blob, in_memory

Sent = Mapping[int, Blob]


class Outlook(NamedTuple):
    """What an attacker who knows the rule can work out before it commits itself."""

    step: Float32s
    trust: float = 1.0  # its own, afterwards


class Scheme(ABC):
    def __init__(self, genesis: Genesis, model: Blob) -> None:
        self.layout = genesis.layout
        self.payloads = Payloads(genesis)
        self.models = dict.fromkeys(range(genesis.membership.quorums.nodes), model)

    @abstractmethod
    def advance(self, round: int, sent: Sent, second: Sent) -> None:
        """`second` is what equivocators tell the nodes with an odd index."""

    @abstractmethod
    def foresee(self, round: int, sent: Sent, attacker: int) -> Outlook: ...

    def changes(self, sent: Sent) -> dict[int, Float32s]:
        updates = {node: self.payloads.read(blob).update for node, blob in sent.items()}
        return {node: self.payloads.codec.decode(u) for node, u in updates.items() if u is not None}

    def rebuilt(self, model: Blob, parameters: Float32s, sent: Sent) -> Blob:
        """Baselines take the median of buffers too, so that only the rules differ."""
        received = [self.payloads.read(blob).buffers for blob in sent.values()] or [{}]
        medians = (
            lower_median([buffers.get(name, own) for buffers in received])
            for name, own in self.layout.buffers_of(model.data).items()
        )
        return in_memory(map(raw, (parameters.astype(np.float32), *medians)))


class Consensus(Scheme):
    """The daemon's own step."""

    def __init__(self, genesis: Genesis, model: Blob) -> None:
        super().__init__(genesis, model)
        self.transition = Transition(genesis, in_memory)
        self.snapshot = Snapshot(genesis.state, {model.digest: model})

    def advance(self, round: int, sent: Sent, second: Sent) -> None:
        self.snapshot = after = self.transition.apply(self.snapshot, sent)
        self.models = dict.fromkeys(self.models, after.blobs[after.state.model])

    def foresee(self, round: int, sent: Sent, attacker: int) -> Outlook:
        after = self.transition.apply(self.snapshot, sent)
        step = self.layout.flat(after.model) - self.layout.flat(self.snapshot.model)
        return Outlook(step, after.state.trust[attacker])


class Server(Scheme):
    """A trusted server with any function from updates, a row each, to a step.

    Without one it takes their mean, by `weights` if those are set.
    """

    def __init__(
        self, genesis: Genesis, model: Blob, rule: Callable[[Float32s], Float32s] | None
    ) -> None:
        super().__init__(genesis, model)
        self._rule, self._sizes = rule, genesis.settings.weights

    def advance(self, round: int, sent: Sent, second: Sent) -> None:
        parameters = self.layout.flat(self.models[0].data) + self.foresee(round, sent, 0).step
        self.models = dict.fromkeys(self.models, self.rebuilt(self.models[0], parameters, sent))

    def foresee(self, round: int, sent: Sent, attacker: int) -> Outlook:
        if not (changes := self.changes(sent)):
            return Outlook(self.payloads.codec.decode(None))
        rows = np.stack(list(changes.values()))
        sizes = np.array(self._sizes, np.float32)[list(changes)] if self._sizes else None
        return Outlook(self._rule(rows) if self._rule else np.average(rows, 0, sizes))


class Gossip(Scheme):
    """D-FedAvg: each node holds a model of its own, and averages it with all that it receives."""

    def advance(self, round: int, sent: Sent, second: Sent) -> None:
        seen = [self._trained(sent), self._trained({**sent, **second})]
        self.models = {
            node: self.rebuilt(model, self._mixed(round, node, seen[node % 2]), sent)
            for node, model in self.models.items()
        }

    def foresee(self, round: int, sent: Sent, attacker: int) -> Outlook:
        victim = min(sent)
        mixed = self._mixed(round, victim, self._trained(sent))
        return Outlook(mixed - self.layout.flat(self.models[victim].data))

    def mix(self, round: int, own: Float32s, others: list[Float32s]) -> Float32s:
        return np.asarray(np.mean([own, *others], axis=0))

    def follow(self, leader: int, followers: list[int]) -> None:
        """Attackers build on an honest node's model, which keeps them within its reach."""
        self.models |= dict.fromkeys(followers, self.models[leader])

    def _trained(self, sent: Sent) -> dict[int, Float32s]:
        return {n: self.layout.flat(self.models[n].data) + c for n, c in self.changes(sent).items()}

    def _mixed(self, round: int, node: int, trained: Mapping[int, Float32s]) -> Float32s:
        own = trained.get(node, self.layout.flat(self.models[node].data))
        return self.mix(round, own, [model for peer, model in trained.items() if peer != node])


class Balance(Gossip):
    """From "Byzantine-Robust Decentralized Federated Learning": only close models are taken in."""

    def __init__(
        self, genesis: Genesis, model: Blob, rounds: int, gamma: float, kappa: float, alpha: float
    ) -> None:
        super().__init__(genesis, model)
        self._gamma, self._decay, self._alpha = gamma, kappa / rounds, alpha

    def mix(self, round: int, own: Float32s, others: list[Float32s]) -> Float32s:
        reach = self._gamma * math.exp(-self._decay * round) * np.linalg.norm(own)
        close = [model for model in others if np.linalg.norm(model - own) <= reach]
        return self._alpha * own + (1 - self._alpha) * np.mean(close, axis=0) if close else own
