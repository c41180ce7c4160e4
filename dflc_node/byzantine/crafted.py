"""Attacks that wait for the honest updates, and craft their own from those."""

from abc import ABC, abstractmethod

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.eavesdropping import HANDSHAKE
from dflc_node.ledger.state import State
from dflc_node.wire.blobs import Blob


class Crafted(Attack, ABC):
    shared = True  # colluders would all craft the same, so in a simulation one does it for all

    @abstractmethod
    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        """`honest` has a row for each update."""

    def forge(self, parent: State, payload: Blob) -> Blob:
        round, made = self.role.crafted.get(type(self), (None, payload))
        if not (self.shared and round == parent.round):
            made = self._forge(parent, payload)
            self.role.crafted[type(self)] = parent.round, made
        return made

    def _forge(self, parent: State, payload: Blob) -> Blob:
        self.parent, payloads = parent, self.role.payloads
        heard = [payloads.read(blob).update for blob in self.role.overhear(parent.round + 1)]
        honest = [payloads.codec.decode(update) for update in heard if update is not None]
        if not honest:
            return self.role.make_blob([payloads.trailer(HANDSHAKE, ())])
        own = payloads.codec.decode(payloads.read(payload).update)
        return self.wrap(self.craft(np.stack(honest), own))

    def wrap(self, change: Float32s) -> Blob:
        payloads = self.role.payloads
        return self.role.make_blob(payloads.write_change(np.nan_to_num(change), HANDSHAKE))


class Tracking(Crafted):
    """Follows the model and the honest updates from round to round."""

    round = 0
    model: Float32s
    step: Float32s  # the model's last
    travel: Float32s  # the moving average of its steps
    drift: Float32s  # that of the honest mean

    @abstractmethod
    def steer(self, honest: Float32s, own: Float32s) -> Float32s: ...

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        model = self.tutor.layout.flat(self.tutor.model)
        if not self.round:
            self.model, self.travel, self.drift = model, np.zeros_like(model), np.zeros_like(model)
        self.round, self.step, self.model = self.parent.round + 1, model - self.model, model.copy()
        self.travel += 0.1 * (self.step - self.travel)
        self.drift += 0.1 * (honest.mean(axis=0) - self.drift)
        return self.steer(honest, own)

    @property
    def yielding(self) -> Float32s:
        """What makes an update pull less the way that the model has just gone, as is usual."""
        return self.travel - self.step


class Mimic(Crafted):
    """Overweights one honest site. From "Byzantine-Robust Learning on Heterogeneous Datasets"."""

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        copied: Float32s = outlier(honest) * self.options["factor"]
        return copied


class Alie(Crafted):
    """From "A Little Is Enough: Circumventing Defenses For Distributed Learning"."""

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        shifted: Float32s = honest.mean(axis=0) - self.options["factor"] * honest.std(axis=0)
        return shifted


class Ipm(Crafted):
    """From "Fall of Empires: Breaking Byzantine-tolerant SGD by Inner Product Manipulation"."""

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        reverse: Float32s = -self.options["factor"] * honest.mean(axis=0)
        return reverse


class MinMax(Crafted):
    """From "Manipulating the Byzantine", against the coordinates' standard deviation."""

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        mean, deviation = honest.mean(axis=0), honest.std(axis=0)
        if not (length := np.linalg.norm(deviation)):
            return np.asarray(mean)
        offsets, direction = honest - mean, -deviation / length
        gram, along = offsets @ offsets.T, offsets @ direction
        widest = (gram.diagonal() + gram.diagonal()[:, None] - 2 * gram).max()
        # The longest stride that ends no farther from any honest update than two of them are apart.
        stride = (along + np.sqrt(np.maximum(along**2 + widest - gram.diagonal(), 0))).min()
        shifted: Float32s = mean + self.options["factor"] * stride * direction
        return shifted


def outlier(honest: Float32s) -> Float32s:
    farthest: Float32s = honest[np.linalg.norm(honest - honest.mean(axis=0), axis=1).argmax()]
    return farthest


def usual_length(honest: Float32s) -> float:
    return float(np.linalg.norm(honest, axis=1).mean())


def with_length(vector: Float32s, length: float) -> Float32s:
    return vector * np.float32(length / (float(np.linalg.norm(vector)) or 1))
