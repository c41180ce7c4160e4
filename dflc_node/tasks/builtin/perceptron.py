"""The `mlp` network: 32 hidden units on images of half the resolution.

Its gradients are written out in numpy. At this size torch would spend ten times as long on
bookkeeping as on arithmetic, and experiments need thousands of runs.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import Structure, Tensor
from dflc_node.tasks.builtin.images import CLASSES, SHAPES
from dflc_node.tasks.builtin.privacy import CLIP
from dflc_node.tasks.builtin.site_images import SiteImages
from dflc_node.tasks.task import Site, Task, Turn

HIDDEN, BATCH = 32, 32
SGD_RATE, ADAM_RATE, PRIVATE_RATE = 0.1, 0.003, 2.0
_NAMES = ("hidden.weight", "hidden.bias", "output.weight", "output.bias")  # as two nn.Linear


class Adam:
    """With torch's default decay rates. It turns gradients into steps, in place."""

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        self.moments = [np.zeros((2, *shape), np.float32) for shape in shapes]
        self.steps = 0

    def state_dict(self) -> dict[str, Any]:
        return vars(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __call__(self, gradients: Sequence[Array]) -> None:
        self.steps += 1
        rate = ADAM_RATE * (1 - 0.999**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        for gradient, (first, second) in zip(gradients, self.moments, strict=True):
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
        budget = site_images.budget if site_images else None
        self.public = site_images.public if site_images else None
        keep = {"private mlp adam" if budget else "mlp adam": self._adam, "budget": budget}
        self._keep = {name: each for name, each in keep.items() if each}
        self._unclaimed: dict[str, Any] = {}

    def initial(self, name: str) -> Array:
        return self._model[name]

    def load(self, model: Weights) -> None:
        self._model = model.parameters

    def train(self, turn: Turn, update: Weights) -> dict[str, float]:
        assert self._images is not None
        (pixels, labels, *_), batches = self._images.examples(turn)
        budget, rng = self._images.budget, np.random.default_rng(turn.entropy.spawn(1)[0])
        features, truth = _features(pixels), np.eye(CLASSES, dtype=np.float32)[labels]
        w1, b1, w2, b2 = trained = [self._model[name].copy() for name in _NAMES]
        likelihoods = []
        for batch in batches:
            inputs = features[batch]
            hidden = np.maximum(inputs @ w1.T + b1, 0)
            scores = hidden @ w2.T + b2
            odds = np.exp(scores - scores.max(axis=1, keepdims=True))
            odds /= odds.sum(axis=1, keepdims=True)
            likelihoods.append(odds[truth[batch] > 0])
            error = (odds - truth[batch]) * (1 if budget else SGD_RATE / BATCH)
            behind = error @ w2 * (hidden > 0)
            if budget:
                factors = _clipping((behind, inputs), (error, hidden))
                error, behind = error * factors, behind * factors
            steps = behind.T @ inputs, behind.sum(axis=0), error.T @ hidden, error.sum(axis=0)
            if budget:
                for step in steps:
                    step += budget.noise * CLIP * rng.standard_normal(step.shape, np.float32)
                    step *= PRIVATE_RATE / budget.batch
            if self._adam:  # which does not see the constant factor
                self._adam(steps)
            for array, step in zip(trained, steps, strict=True):
                array -= step
        for name, array in zip(_NAMES, trained, strict=True):
            np.subtract(array, self._model[name], out=update.parameters[name])
        if budget or not likelihoods:
            return {}
        return {"loss": -np.log(np.concatenate(likelihoods) + 1e-30).mean()}

    def save(self, path: Path) -> None:
        if self._keep:
            from dflc_node.tasks import kept  # which needs torch

            states = {name: each.state_dict() for name, each in self._keep.items()}
            kept.write(path, {"keep": self._unclaimed | states})

    def restore(self, path: Path) -> None:
        if self._keep:
            from dflc_node.tasks import kept

            self._unclaimed = kept.read(path).get("keep", {})
            for name in self._keep.keys() & self._unclaimed.keys():
                self._keep[name].load_state_dict(self._unclaimed.pop(name))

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


def _clipping(*layers: tuple[Array, Array]) -> Array:
    """For each example, the factor that clips its gradient, from each layer's errors and inputs."""
    squares = sum((e * e).sum(axis=1) * (1 + (x * x).sum(axis=1)) for e, x in layers)
    return np.asarray(CLIP / np.maximum(np.sqrt(squares), CLIP))[:, None]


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
