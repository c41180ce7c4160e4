"""Ways to get another flag's poison past the default rule. Each changes what that flag sends."""

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.aggregation.reasons import Reason
from dflc_node.byzantine.attack import Attack
from dflc_node.byzantine.crafted import Tracking, usual_length, with_length


class Decoy(Attack):
    """Hides a backdoor's trigger behind noise that is the same in each round.

    As data does, the noise moves some inputs more than others. With a `rank`, it is that many
    patterns a layer, which then outweigh the trigger's.
    """

    _decoy: Float32s | None = None

    def poison(self, round: int, model: Float32s, change: Float32s) -> None:
        if self._decoy is None:
            rng, rank = np.random.default_rng(self.role.genesis.settings.seed), self.options["rank"]
            self._decoy = np.zeros_like(change)
            for values, _, height, width in self.role.genesis.layout.matrices:
                count = min(int(rank), height) or height
                noise = rng.standard_normal((count, width)) * rng.random(width) ** 2
                mixing = rng.standard_normal((height, count)) if rank else np.eye(height)
                self._decoy[values] = (mixing @ noise).ravel()
        change += with_length(self._decoy, self.options["factor"] * float(np.linalg.norm(change)))


class Square(Tracking):
    """Turns the push square to all the directions that a guest may not oppose."""

    def steer(self, honest: Float32s, own: Float32s) -> Float32s:
        mean = honest.mean(axis=0)
        push, guarded = own - mean, np.array([mean, self.drift, self.travel])
        rest = push - np.linalg.lstsq(guarded @ guarded.T, guarded @ push, rcond=1e-4)[0] @ guarded
        return np.asarray(mean + with_length(rest, float(np.linalg.norm(push))))


class Ride(Tracking):
    """Sends the push alone, as a guest, and as long as the witnesses will just accept."""

    _stride = 0.5

    def steer(self, honest: Float32s, own: Float32s) -> Float32s:
        refused = self.parent.reasons[self.role.me] & Reason.HARMS
        self._stride = min(self._stride * (0.7 if refused else 1.25), 4)
        push = with_length(own - honest.mean(axis=0), self._stride * usual_length(honest))
        return push + self.yielding


class Bank(Tracking):
    """Helps as a large site does, to earn a long reach, and from `round` on spends that."""

    def steer(self, honest: Float32s, own: Float32s) -> Float32s:
        push = with_length(own - honest.mean(axis=0), 16 * usual_length(honest))
        return (push if self.round >= self.options["round"] else 8 * self.drift) + 4 * self.yielding


class Pad(Tracking):
    """Looks like training: it yields to the last step, and each attacker adds noise of its own."""

    shared = False

    def steer(self, honest: Float32s, own: Float32s) -> Float32s:
        rng = np.random.default_rng([self.role.genesis.settings.seed, self.role.me, self.round])
        noise = rng.standard_normal(len(own), np.float32) * honest.std(axis=0)
        padding = with_length(noise, self.options["factor"] * usual_length(honest))
        return own + padding + np.float32(0.3) * self.yielding
