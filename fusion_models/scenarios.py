"""Who lies, how they lie, and how the true state behaves."""

from functools import partial
from math import comb
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

Probability = Annotated[float, Field(ge=0, le=1)]
Floats = NDArray[np.float64]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Independent(_Frozen):
    """Each sensor is a liar with probability `alpha`."""

    alpha: Probability

    def weight(self, count: int, sensors: int) -> float:
        return self.alpha**count * (1 - self.alpha) ** (sensors - count)


class FixedCount(_Frozen):
    """Exactly `count` sensors are liars."""

    count: int = Field(ge=0)

    def weight(self, count: int, sensors: int) -> float:
        return float(count == self.count)


class MaxEntropy(_Frozen):
    """Every set of fewer than `below` sensors is equally likely to be the liars."""

    below: int = Field(ge=1)

    def weight(self, count: int, sensors: int) -> float:
        return float(count < self.below)


class Scenario(_Frozen):
    """One law of states and reports. The liars are drawn afresh for every window."""

    liars: Independent | FixedCount | MaxEntropy
    sensors: int = Field(20, ge=1, le=1000)
    window: int = Field(4, ge=1)
    noise: Probability = Field(0.1, description="The chance that a sensor observes wrongly.")
    p_mal: Probability = Field(1.0, description="The chance that a liar flips its observation.")
    p0: Probability = Field(0.5, description="The chance of state 0; with rho, at the first step.")
    rho: Probability | None = Field(None, description="The chance that a Markov state repeats.")
    synchronized: bool = Field(False, description="Liars observe one shared fake sequence.")

    @model_validator(mode="after")
    def _liars_fit(self) -> Self:
        if isinstance(self.liars, FixedCount) and self.liars.count > self.sensors:
            raise ValueError(f"{self.liars.count} liars do not fit among {self.sensors} sensors")
        return self

    @property
    def liar_error(self) -> float:
        """The chance that a liar's report differs from the sequence that it observes."""
        if self.synchronized:
            return self.noise
        return self.noise * (1 - self.p_mal) + (1 - self.noise) * self.p_mal

    def set_weights(self) -> Floats:
        """For each k, the probability (up to a constant) of one particular set of k liars."""
        return np.array([self.liars.weight(k, self.sensors) for k in range(self.sensors + 1)])

    def count_law(self) -> Floats:
        """For each k, the probability that there are k liars."""
        sets = [float(comb(self.sensors, k)) for k in range(self.sensors + 1)]
        law = self.set_weights() * sets
        return law / float(law.sum())


def table_rows(sensors: int = 20, window: int = 4) -> dict[str, Scenario]:
    """The eight rows of the paper's tables. The fixed counts scale with `sensors`."""
    laws: dict[str, Independent | FixedCount | MaxEntropy] = {
        **{f"alpha={share}%": Independent(alpha=share / 100) for share in (30, 40, 45)},
        **{f"k={share}%": FixedCount(count=sensors * share // 100) for share in (30, 40, 45)},
        "k<n/2": MaxEntropy(below=max(sensors // 2, 1)),
        "k<n/3": MaxEntropy(below=max(sensors // 3, 1)),
    }
    return {name: Scenario(liars=law, sensors=sensors, window=window) for name, law in laws.items()}


def attack_families(sensors: int = 20, window: int = 4) -> dict[str, list[Scenario]]:
    """Training scenarios by kind of attack. In each, liars are the minority on average."""
    sized = partial(Scenario, sensors=sensors, window=window)
    fixed = [FixedCount(count=sensors * share // 100) for share in (30, 35, 40, 45)]
    return {
        "independent": [sized(liars=Independent(alpha=alpha)) for alpha in (0.3, 0.35, 0.4)],
        "fixed count": [sized(liars=liars) for liars in fixed],
        "maximum entropy": [
            sized(liars=MaxEntropy(below=max(sensors * share // 100, 1))) for share in (40, 45, 50)
        ],
        "Markov": [sized(liars=liars, rho=rho) for liars in fixed[1:3] for rho in (0.3, 0.7)],
        "unbalanced": [sized(liars=liars, p0=p0) for liars in fixed[1:3] for p0 in (0.35, 0.65)],
        "synchronized": [sized(liars=liars, synchronized=True) for liars in fixed[:3]],
    }
