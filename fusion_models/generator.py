"""Seeded, vectorised generation of sensor reports.

Inside, the window is the last axis, so that every operation runs along a long row.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusion_models.arrays import Bits, Floats, Indices, Reports
from fusion_models.scenarios import Law, Scenario

_CHUNK = 2**18  # reports at a time, which keeps the work in cache
_GRAIN = 2**16  # a report's chance of being wrong or lost is rounded to one part in this many


class Windows(NamedTuple):
    reports: Reports  # (windows, steps, sensors): booleans, or float32 if any may be missing
    states: Bits  # (windows, steps)
    liars: Bits  # (windows, sensors)


def generate(law: Law, count: int, seed: int | np.random.Generator = 0) -> Windows:
    """Draw `count` independent windows."""
    rng, (scenarios, weights) = np.random.default_rng(seed), law.parts()
    table = _Table(scenarios)
    drawn = Windows(
        np.empty((count, law.window, law.sensors), np.float32 if table.missing.any() else bool),
        np.empty((count, law.window), bool),
        np.empty((count, law.sensors), bool),
    )
    stride = max(_CHUNK // (law.window * law.sensors), 64)
    for start in range(0, count, stride):
        size = min(stride, count - start)
        which = rng.choice(len(weights), size, p=weights) if len(weights) > 1 else np.zeros(1, int)
        for whole, part in zip(drawn, table.draw(which, size, rng), strict=True):
            whole[start : start + size] = np.moveaxis(part, -1, 0)
    return drawn


class _Table:
    """The scenarios' parameters, each as one array."""

    def __init__(self, scenarios: Sequence[Scenario]) -> None:
        self._steps, self._sensors = scenarios[0].window, scenarios[0].sensors
        self._below = np.array([s.count_law().cumsum()[:-1] for s in scenarios])
        self._casts = {i: _cast(s) for i, s in enumerate(scenarios) if s.identities == "fixed"}
        self._fakes = np.array([s.synchronized for s in scenarios])
        self._noise, self._liar_error, self.missing, self._p0 = np.array(
            [(s.noise, s.liar_error, s.missing, s.p0) for s in scenarios]
        ).T
        # The chance of a 0 after a 0, and after a 1.
        self._then = np.array(
            [(s.p0, s.p0) if s.rho is None else (s.rho, 1 - s.rho) for s in scenarios]
        )

    def draw(self, which: Indices, size: int, rng: np.random.Generator) -> tuple[Reports, ...]:
        states, liars = self._sequences(which, size, rng), self._liars(which, size, rng)
        shape = (self._steps, self._sensors, size)
        draws = _uniform(shape, rng)
        wrong = _happens(draws, self._liar_error[which]) & liars
        wrong |= _happens(draws, self._noise[which]) & ~liars
        if self._fakes.any():
            differs = (self._sequences(which, size, rng) ^ states) & self._fakes[which]
            wrong ^= differs[:, None] & liars
        reports: Reports = wrong ^ states[:, None]
        if self.missing.any():
            lost = _happens(_uniform(shape, rng), self.missing[which])
            reports = np.where(lost, np.float32("nan"), reports)
        return reports, states, liars

    def _sequences(self, which: Indices, size: int, rng: np.random.Generator) -> Bits:
        draws, (after_0, after_1) = rng.random((self._steps, size)), self._then[which].T
        states: Bits = draws >= self._p0[which]
        if (after_0 != after_1).any() or (after_0 != self._p0[which]).any():
            for step in range(1, self._steps):
                states[step] = draws[step] >= np.where(states[step - 1], after_1, after_0)
        return states

    def _liars(self, which: Indices, size: int, rng: np.random.Generator) -> Bits:
        """Selection sampling: a sensor is picked with chance (liars left) / (sensors left)."""
        left = (rng.random(size) >= self._below[which].T).sum(axis=0, dtype=np.float32)
        draws = rng.random((self._sensors, size), np.float32)
        draws *= np.arange(self._sensors, 0, -1, dtype=np.float32)[:, None]
        liars = np.empty((self._sensors, size), bool)
        for draw, picked in zip(draws, liars, strict=True):
            left -= np.less(draw, left, out=picked)
        for index, cast in self._casts.items():
            np.copyto(liars, cast[:, None], where=which == index)
        return liars


def _cast(scenario: Scenario) -> Bits:
    """The liars of a scenario with fixed identities, whatever seed the windows have."""
    rng = np.random.default_rng(scenario.cast)
    ranks = rng.permutation(scenario.sensors)
    return ranks < rng.choice(scenario.sensors + 1, p=scenario.count_law())


def _uniform(shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[Any]:
    words = rng.bit_generator.random_raw(prod(shape) // 4 + 1)
    return words.view(np.uint16)[: prod(shape)].reshape(shape)


def _happens(draws: NDArray[np.uint16], chance: Floats) -> Bits:
    limit = np.rint(chance * _GRAIN)
    happens: Bits = draws < np.minimum(limit, _GRAIN - 1).astype(np.uint16)
    return happens | (limit == _GRAIN) if limit.max() == _GRAIN else happens
