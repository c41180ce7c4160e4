"""Differential privacy for the built-in tasks, by DP-SGD. Opacus does the accounting.

From "Deep Learning with Differential Privacy". The unit is one example, and the number of a site's
examples counts as public.
"""

import logging
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from dflc_node.aggregation.layout import Array
from dflc_node.errors import UsageError
from dflc_node.tasks.task import Site, Turn

log = logging.getLogger(__name__)

CLIP = 1.0  # the longest that one example's gradient may be
# Opacus's default orders end at 63, which overstates an epsilon below about 0.3.
_ORDERS = [1 + step / 10 for step in range(1, 100)] + [*range(12, 64), 128, 256, 512, 1024]


class Budget:
    """A site's epsilon, spread evenly over `site.private_rounds`. It is kept like an optimizer."""

    def __init__(self, site: Site, examples: int, batch: int, steps: int) -> None:
        try:
            from opacus.accountants import RDPAccountant
        except ImportError:
            raise UsageError("site.epsilon needs Opacus; run `pip install opacus`") from None
        self._limit, self._delta = site.options["epsilon"], site.options["delta"]
        self._examples, self._steps = examples, steps
        self._rate = min(batch / max(examples, 1), 1.0)
        self.batch = self._rate * examples  # the expected size
        self._accountant, self._told = RDPAccountant(), False
        self.noise = _noise_for(
            self._limit, self._delta, self._rate, steps * site.options["private_rounds"]
        )
        self.spent = 0.0

    @classmethod
    def of(cls, site: Site, examples: int, batch: int, steps: int) -> "Budget | None":
        return cls(site, examples, batch, steps) if site.options["epsilon"] else None

    def draw(self, turn: Turn) -> tuple[Array, Iterator[slice]]:
        """Pay for a whole round. Return its examples' places, and each batch's among those.

        There are none once the budget is spent.
        """
        history = list(self._accountant.history)
        for _ in range(self._steps):
            self._accountant.step(noise_multiplier=self.noise, sample_rate=self._rate)
        if (spent := self._epsilon()) > self._limit or not self._examples:
            self._accountant.history = history
            if self._examples and not self._told:
                log.warning(
                    "epsilon is %.3g of %g, so this site sends no more updates",
                    self.spent,
                    self._limit,
                )
            self._told = True
            return np.zeros(0, int), iter(())
        self.spent, rng = spent, np.random.default_rng(turn.entropy)
        # Poisson sampling: each example is in each batch by a toss of its own.
        sizes = rng.binomial(self._examples, self._rate, self._steps)
        places = [rng.choice(self._examples, size, replace=False) for size in sizes]
        return np.concatenate(places), until_expired(turn, [0, *np.cumsum(sizes)])

    def state_dict(self) -> dict[str, Any]:
        return {"history": list(self._accountant.history)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._accountant.history = list(state["history"])
        self.spent = self._epsilon()

    def _epsilon(self) -> float:
        return float(self._accountant.get_epsilon(self._delta, alphas=_ORDERS))


def _noise_for(epsilon: float, delta: float, rate: float, steps: int) -> float:
    from opacus.accountants.utils import get_noise_multiplier

    try:
        found = get_noise_multiplier(
            target_epsilon=epsilon,
            target_delta=delta,
            sample_rate=rate,
            steps=steps,
            epsilon_tolerance=epsilon / 100,
            alphas=_ORDERS,
        )
    except ValueError:
        raise UsageError(
            f"site.epsilon is too small at {epsilon:g} for any noise; raise it"
        ) from None
    return float(found)


def until_expired(turn: Turn, bounds: Iterable[int]) -> Iterator[slice]:
    for start, end in pairwise(bounds):
        yield slice(start, end)
        if turn.expired():
            return
