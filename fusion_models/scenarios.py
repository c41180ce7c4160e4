"""Who lies, how they lie, and how the true state behaves."""

from functools import cache
from math import comb
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from fusion_models.arrays import Floats

MAX_SENSORS, MAX_WINDOW = 1000, 10**6
Probability = Annotated[float, Field(ge=0, le=1)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Independent(Frozen):
    """Each sensor is a liar with probability `alpha`."""

    alpha: Probability

    def weight(self, count: int, sensors: int) -> float:
        return self.alpha**count * (1 - self.alpha) ** (sensors - count)


class FixedCount(Frozen):
    """Exactly `count` sensors are liars."""

    count: int = Field(ge=0)

    def weight(self, count: int, sensors: int) -> float:
        return float(count == self.count)


class MaxEntropy(Frozen):
    """Every set of fewer than `below` sensors is equally likely to be the liars."""

    below: int = Field(ge=1)

    def weight(self, count: int, sensors: int) -> float:
        return float(count < self.below)


Liars: TypeAlias = Independent | FixedCount | MaxEntropy


class Scenario(Frozen):
    """One law of states and reports."""

    liars: Liars
    sensors: int = Field(default=20, ge=1, le=MAX_SENSORS)
    window: int = Field(default=4, ge=1, le=MAX_WINDOW)
    noise: Probability = 0.1  # that a sensor observes wrongly
    p_mal: Probability = 1.0  # that a liar flips its observation
    p0: Probability = 0.5  # of state 0; with rho, at the first step
    rho: Probability | None = None  # that a Markov state repeats
    synchronized: bool = False  # liars observe one shared fake sequence
    missing: Probability = 0.0  # that a report is lost
    identities: Literal["fresh", "fixed"] = "fresh"  # whether each window has liars of its own
    cast: int = Field(default=0, ge=0)  # with fixed identities, the seed that picks the liars
    noise_free: bool = False  # liars observe without error, as in the paper's equation 4

    @model_validator(mode="after")
    def _liars_fit(self) -> Self:
        if isinstance(self.liars, FixedCount) and self.liars.count > self.sensors:
            raise ValueError(f"{self.liars.count} liars do not fit among {self.sensors} sensors")
        return self

    @property
    def liar_error(self) -> float:
        """The chance that a liar's report differs from the sequence that it observes."""
        noise = 0 if self.noise_free else self.noise
        return noise if self.synchronized else noise * (1 - self.p_mal) + (1 - noise) * self.p_mal

    @property
    def liar_share(self) -> float:
        """The chance that any one sensor is a liar."""
        return float(self.count_law() @ np.arange(self.sensors + 1)) / self.sensors

    def count_law(self) -> Floats:
        """For each k, the probability that there are k liars."""
        return _count_law(self.liars, self.sensors)

    def parts(self) -> tuple[tuple["Scenario", ...], Floats]:
        return (self,), np.ones(1)


class Mixture(Frozen):
    """Each window follows one of the scenarios, by default all equally often."""

    scenarios: tuple[Scenario, ...] = Field(min_length=1)
    weights: tuple[PositiveFloat, ...] | None = None

    @model_validator(mode="after")
    def _alike(self) -> Self:
        if len({(scenario.sensors, scenario.window) for scenario in self.scenarios}) > 1:
            raise ValueError("the scenarios must all have the same sensors and window")
        if self.weights is not None and len(self.weights) != len(self.scenarios):
            raise ValueError("give one weight for each scenario")
        return self

    @property
    def sensors(self) -> int:
        return self.scenarios[0].sensors

    @property
    def window(self) -> int:
        return self.scenarios[0].window

    def parts(self) -> tuple[tuple[Scenario, ...], Floats]:
        """The scenarios, and the probability of each."""
        weights = np.array(self.weights or [1.0] * len(self.scenarios))
        return self.scenarios, weights / weights.sum()


Law: TypeAlias = Scenario | Mixture


@cache
def _count_law(liars: Liars, sensors: int) -> Floats:
    law = np.array([liars.weight(k, sensors) * comb(sensors, k) for k in range(sensors + 1)])
    law /= law.sum()
    law.flags.writeable = False
    return law
