"""Seeded, vectorised generation of sensor reports."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusion_models.scenarios import Scenario

Bits = NDArray[np.bool_]


class Windows(NamedTuple):
    reports: Bits  # (windows, steps, sensors)
    states: Bits  # (windows, steps)
    liars: Bits  # (windows, sensors)


def generate(scenario: Scenario, count: int, seed: int | np.random.Generator = 0) -> Windows:
    """Draw `count` independent windows."""
    rng = np.random.default_rng(seed)
    states = _sequences(scenario, count, rng)
    liars = _liars(scenario, count, rng)
    chance = np.where(liars, np.float32(scenario.liar_error), np.float32(scenario.noise))
    draws = rng.random((count, scenario.window, scenario.sensors), dtype=np.float32)
    reports = (draws < chance[:, None, :]) ^ states[:, :, None]
    if scenario.synchronized:
        fake_differs = _sequences(scenario, count, rng) ^ states
        reports ^= fake_differs[:, :, None] & liars[:, None, :]
    return Windows(reports, states, liars)


def _sequences(scenario: Scenario, count: int, rng: np.random.Generator) -> Bits:
    states = rng.random((count, scenario.window)) >= scenario.p0
    if scenario.rho is not None:
        for step in range(1, scenario.window):
            states[:, step] = states[:, step - 1] ^ (rng.random(count) >= scenario.rho)
    return states


def _liars(scenario: Scenario, count: int, rng: np.random.Generator) -> Bits:
    """Selection sampling: a sensor is picked with chance (liars left) / (sensors left)."""
    left = rng.choice(scenario.sensors + 1, size=count, p=scenario.count_law())
    liars = np.empty((scenario.sensors, count), dtype=np.bool_)
    for sensor, picked in enumerate(liars):
        np.less(rng.random(count) * (scenario.sensors - sensor), left, out=picked)
        left -= picked
    return np.ascontiguousarray(liars.T)
