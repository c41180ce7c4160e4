"""An attacker who knows the rule and its state, and tries its moves out before it makes one."""

from collections.abc import Callable

import numpy as np

from dflc_node.aggregation.layout import Float32s
from dflc_node.byzantine.catalogue import Kind
from dflc_node.byzantine.crafted import Crafted, outlier, usual_length, with_length
from dflc_node.lab.simulation.schemes import Outlook
from dflc_node.wire.blobs import Blob

STRIDES = (0.25, 0.5, 0.75, 1, 1.4, 2, 4)  # from the honest mean, in lengths of an honest update
_OPTIONS = {"trust": 0.0}
KINDS = {
    "adaptive-ipm": Kind(f"{__name__}:Reverse", "pushes against the honest mean", _OPTIONS),
    "adaptive-alie": Kind(f"{__name__}:Spread", "pushes along the honest deviations", _OPTIONS),
    "adaptive-mimic": Kind(f"{__name__}:Outlier", "pushes towards the oddest site", _OPTIONS),
    "adaptive": Kind(f"{__name__}:Adaptive", "pushes towards its own update", _OPTIONS),
}


class Adaptive(Crafted):
    """Takes the stride that moves the model most its way, and leaves it at least `trust`.

    Its own update is worth pushing once another flag, such as label-flip, has poisoned it.
    """

    foresee: Callable[[Blob], Outlook]

    def direction(self, honest: Float32s, own: Float32s) -> Float32s:
        return np.asarray(own - honest.mean(axis=0))

    def craft(self, honest: Float32s, own: Float32s) -> Float32s:
        mean, direction = honest.mean(axis=0), self.direction(honest, own)
        unit = with_length(direction, usual_length(honest))

        def gain(change: Float32s) -> tuple[float, float]:
            step, trust = self.foresee(self.wrap(change))
            return min(trust, self.options["trust"]), float(step @ unit)

        return np.asarray(max((mean + stride * unit for stride in STRIDES), key=gain))


class Reverse(Adaptive):
    def direction(self, honest: Float32s, own: Float32s) -> Float32s:
        return np.asarray(-honest.mean(axis=0))


class Spread(Adaptive):
    def direction(self, honest: Float32s, own: Float32s) -> Float32s:
        return np.asarray(-honest.std(axis=0))


class Outlier(Adaptive):
    def direction(self, honest: Float32s, own: Float32s) -> Float32s:
        return super().direction(honest, outlier(honest))
