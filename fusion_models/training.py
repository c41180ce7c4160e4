"""Training a network on one machine."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from time import monotonic
from typing import TypeAlias

import numpy as np
import torch

from fusion_models.arrays import FusionError, Reports, checked
from fusion_models.generator import generate
from fusion_models.model import Model
from fusion_models.scenarios import Law
from fusion_models.sets import training_set

EPOCHS, BATCH, SAMPLES = 150, 512, 200  # the paper's recipe; the samples are for each scenario
STEPS = 8000
_PEAK_RATES = {"paper": 2e-3, "small": 3e-3, "equivariant": 1e-2}

Labelled: TypeAlias = tuple[Reports, Reports]  # reports and states
Data: TypeAlias = Law | Labelled | Callable[[int, int], Law]
"""Windows to train on, or their law, or the law for each number of sensors and of steps."""


def train(
    network: str = "equivariant",
    data: Data = training_set,
    *,
    sensors: int | range | None = None,
    window: int | range | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    device: str = "cpu",
    progress: Callable[[float, float], object] = lambda done, loss: None,
) -> Model:
    """For `epochs` over a fixed set, or else on fresh windows for `steps` or `minutes`.

    The paper's network takes its own recipe unless told otherwise, and so do given windows.
    """
    if sum(limit is not None for limit in (epochs, steps, minutes)) > 1:
        raise FusionError("give only one of epochs, steps and minutes")
    if not (steps or minutes or epochs) and (network == "paper" or isinstance(data, tuple)):
        epochs = EPOCHS
    ranged = network == "equivariant" and not epochs
    sizes = _sizes(
        data,
        sensors or (range(10, 101) if ranged else 20),
        window or (range(4, 51) if ranged else 4),
    )
    torch.manual_seed(seed)
    rng, model = np.random.default_rng(seed), Model.blank(network, *sizes)
    if epochs and not isinstance(data, tuple):
        if len(model.sensors) * len(model.windows) > 1:
            raise FusionError("epochs need one size; give that, or train for steps or minutes")
        law = data(model.sensors[0], model.windows[0]) if callable(data) else data
        data = _stratified(law, samples, rng)
    if isinstance(data, tuple) and epochs:
        steps = epochs * len(_cuts(len(data[0])))
    batches = _passes(data, rng) if isinstance(data, tuple) else _fresh(model, data, rng)

    module, started = model.network.to(device).train(), monotonic()
    recipe = network == "paper" and bool(epochs)  # Adam's defaults, and nothing else
    optimizer = torch.optim.Adam(
        module.parameters(), betas=(0.9, 0.999 if recipe else 0.99), fused=True
    )
    for step in count():
        done = (monotonic() - started) / 60 / minutes if minutes else step / (steps or STEPS)
        if done >= 1:
            break
        optimizer.zero_grad()
        loss = module.loss(*(torch.from_numpy(part).to(device) for part in next(batches)))
        loss.backward()
        if not recipe:
            optimizer.param_groups[0]["lr"] = _PEAK_RATES[network] * min(0.01 + 30 * done, 1 - done)
            torch.nn.utils.clip_grad_norm_(module.parameters(), 0.3)
        optimizer.step()
        progress(done, loss.item())
    module.eval()
    return model


def _sizes(data: Data, sensors: int | range, window: int | range) -> tuple[range, range]:
    if isinstance(data, tuple):
        if checked(data[0]).ndim != 3 or data[0].shape[:2] != data[1].shape or len(data[0]) < 2:
            raise FusionError("training needs two windows or more, each with a state for each step")
        _, window, sensors = data[0].shape
    elif not callable(data):
        sensors, window = data.sensors, data.window
    first, second = (range(n, n + 1) if isinstance(n, int) else n for n in (sensors, window))
    return first, second


def _stratified(law: Law, samples: int, rng: np.random.Generator) -> Labelled:
    scenarios, weights = law.parts()
    counts = np.rint(weights * len(weights) * samples).astype(int)
    reports, states, _ = zip(*map(generate, scenarios, counts, rng.spawn(len(counts))), strict=True)
    return np.concatenate(reports), np.concatenate(states)


def _cuts(windows: int) -> range:
    """Where batches start. BatchNorm cannot take a last one of a single window."""
    return range(0, windows - 1, BATCH)


def _passes(data: Labelled, rng: np.random.Generator) -> Iterator[Labelled]:
    while True:
        order = rng.permutation(len(data[0]))
        for chosen in (order[start : start + BATCH] for start in _cuts(len(order))):
            yield data[0][chosen], data[1][chosen]


def _fresh(
    model: Model, data: Law | Callable[[int, int], Law], rng: np.random.Generator
) -> Iterator[Labelled]:
    """Small sizes are drawn most often, since they leave the least room for error."""
    while True:
        reach = rng.choice([0.4, 1])
        n, m = (
            int(sizes[0] * (sizes.stop / sizes[0]) ** (reach * rng.random()))
            for sizes in (model.sensors, model.windows)
        )
        # Batches of about equal cost
        size = (
            max(math.ceil(6000 / (n + m + n * m / 20)), 16) if model.kind == "equivariant" else 256
        )
        yield generate(data(n, m) if callable(data) else data, size, rng)[:2]
