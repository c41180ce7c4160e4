"""The `mlp` network: 32 hidden units on images of half the resolution.

Its gradients are written out in numpy. At this size torch would spend ten times as long on
bookkeeping as on arithmetic, and experiments need thousands of runs.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

import numpy as np
from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.tasks.builtin.images import CLASSES, SHAPES
from dflc_node.tasks.builtin.site_images import SiteImages
from dflc_node.tasks.task import Site, Task, Turn

HIDDEN, BATCH = 32, 32
SGD_RATE, ADAM_RATE = 0.1, 0.003
_NAMES = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")  # as two nn.Linear


class Adam:
    """With torch's default decay rates. It turns gradients into steps, in place."""

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        self._moments = [np.zeros((2, *shape), np.float32) for shape in shapes]
        self._steps = 0

    def __call__(self, gradients: Sequence[Array]) -> None:
        self._steps += 1
        rate = ADAM_RATE * (1 - 0.999**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        for gradient, (first, second) in zip(gradients, self._moments, strict=True):
            first += 0.1 * (gradient - first)
            second += 0.001 * (gradient * gradient - second)
            np.divide(rate * first, np.sqrt(second) + 1e-8, out=gradient)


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
        adam = site.options["optimizer"] == "adam"
        self._adam = Adam(array.shape for array in arrays) if adam else None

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
            error = (odds / odds.sum(axis=1, keepdims=True) - truth[batch]) * (SGD_RATE / BATCH)
            behind = error @ w2 * (hidden > 0)
            steps = behind.T @ inputs, behind.sum(axis=0), error.T @ hidden, error.sum(axis=0)
            if self._adam:  # which does not see the constant factor
                self._adam(steps)
            for array, step in zip(trained, steps, strict=True):
                array -= step
        for name, array in zip(_NAMES, trained, strict=True):
            np.subtract(array, self._model[name], out=update.parameters[name])

    def evaluate(self) -> Mapping[str, float]:
        assert self._images is not None
        return self._images.measure(lambda pixels: self._scores(pixels).argmax(axis=1))

    def loss(self, entropy: SeedSequence) -> float | None:
        assert self._images is not None
        pixels, labels, *_ = self._images.witnessed(np.random.default_rng(entropy))
        scores = self._scores(pixels)
        losses = np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels]
        return float(losses.mean()) if len(labels) else None

    def _scores(self, pixels: Array) -> Array:
        w1, b1, w2, b2 = (self._model[name] for name in _NAMES)
        scores: Array = np.maximum(_features(pixels) @ w1.T + b1, 0) @ w2.T + b2
        return scores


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
