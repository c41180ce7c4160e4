"""The `mlp` network: 32 hidden units on images of half the resolution.

Its gradients are written out in numpy. At this size torch would spend ten times as long on
bookkeeping as on arithmetic, and experiments need thousands of runs.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.tasks.builtin.images import CLASSES, SHAPES
from dflc_node.tasks.builtin.site_images import SiteImages
from dflc_node.tasks.task import Site, Task, Turn

HIDDEN, BATCH, LEARNING_RATE = 32, 32, 0.1
_NAMES = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")  # as two nn.Linear


class Perceptron(Task):
    def __init__(self, site: Site, site_images: SiteImages | None) -> None:
        self._images = site_images
        inputs, rng = prod(SHAPES[site.options["dataset"]]) // 4, np.random.default_rng(site.seed)
        arrays = []
        for before, after in ((inputs, HIDDEN), (HIDDEN, CLASSES)):
            weight = rng.normal(0, (1 / before) ** 0.5, (after, before))
            arrays += [weight.astype(np.float32), np.zeros(after, np.float32)]
        self._model: Mapping[str, Array] = dict(zip(_NAMES, arrays, strict=True))
        self.structure = Structure(
            tuple(Tensor(name, "float32", array.shape) for name, array in self._model.items())
        )

    def initial(self, name: str) -> Array:
        return self._model[name]

    def load(self, model: Weights) -> None:
        self._model = model.parameters

    def train(self, turn: Turn, update: Weights) -> None:
        assert self._images is not None
        pixels, labels, *_ = self._images.examples(turn)
        features, truth = _features(pixels), np.eye(CLASSES, dtype=np.float32)[labels]
        w1, b1, w2, b2 = trained = [self._model[name].copy() for name in _NAMES]
        for batch in self._images.batches(turn, len(labels)):
            inputs = features[batch]
            hidden = np.maximum(inputs @ w1.T + b1, 0)
            scores = hidden @ w2.T + b2
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            error = (odds / odds.sum(axis=1, keepdims=True) - truth[batch]) * (
                LEARNING_RATE / BATCH
            )
            behind = error @ w2 * (hidden > 0)
            w2 -= error.T @ hidden
            b2 -= error.sum(axis=0)
            w1 -= behind.T @ inputs
            b1 -= behind.sum(axis=0)
        for name, array in zip(_NAMES, trained, strict=True):
            np.subtract(array, self._model[name], out=update.parameters[name])

    def evaluate(self) -> Mapping[str, float]:
        assert self._images is not None
        return self._images.measure(self._classify)

    def _classify(self, pixels: Array) -> Array:
        w1, b1, w2, b2 = (self._model[name] for name in _NAMES)
        labels: Array = (np.maximum(_features(pixels) @ w1.T + b1, 0) @ w2.T + b2).argmax(axis=1)
        return labels


def _features(pixels: Array) -> Array:
    """The mean of each 2 x 2 square, roughly standardised."""
    rows = np.add(pixels[..., ::2, :], pixels[..., 1::2, :], dtype=np.int16)
    sums = (rows[..., ::2] + rows[..., 1::2]).reshape(len(pixels), prod(pixels.shape[1:]) // 4)
    features: Array = (sums - 300) * np.float32(1 / 340)
    return features


def blank(site: Site) -> Perceptron:
    return Perceptron(site, None)


def make(site: Site) -> Perceptron:
    return Perceptron(site, SiteImages(site, BATCH))
