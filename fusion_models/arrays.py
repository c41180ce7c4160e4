"""Reports as arrays: dense for callers, and as a list of votes for rules that scale."""

from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Bits: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Reports: TypeAlias = NDArray[Any]
"""(windows, steps, sensors): booleans, or 0 and 1 with NaN for a missing report."""


class FusionError(ValueError):
    """Input that cannot be used. The message names the cause and the fix."""


def checked(reports: ArrayLike) -> Reports:
    array = np.asarray(reports)
    if array.ndim not in (2, 3) or 0 in array.shape[-2:]:
        raise FusionError(
            f"reports have shape {array.shape}; give (steps, sensors) or (windows, steps, sensors)"
        )
    numbers = array.dtype.kind in "iuf"
    if array.dtype != bool and not (
        numbers and ((array == 0) | (array == 1) | np.isnan(array)).all()
    ):
        raise FusionError("reports hold other values than 0 and 1; use NaN for a missing one")
    return array


class Votes(NamedTuple):
    """The reports that were made. A sensor counts as another voter in each window."""

    step: Indices  # counted through all windows
    voter: Indices
    sign: Floats  # +1 for a report of 1, and -1 for 0
    home: Indices  # the window of each voter
    windows: int
    length: int  # of a window

    @classmethod
    def of(cls, reports: Reports) -> Self:
        windows, length, sensors = reports.shape
        places = np.flatnonzero(reports == reports)  # NaN is not
        step, sensor = np.divmod(places, sensors)
        sign, home = reports.ravel()[places] * 2.0 - 1, np.arange(windows).repeat(sensors)
        return cls(step, step // length * sensors + sensor, sign, home, windows, length)

    def by_step(self, values: Floats) -> Floats:
        """Sums of one value for each vote."""
        return np.bincount(self.step, values, self.windows * self.length).astype(float, copy=False)

    def by_voter(self, values: Floats) -> Floats:
        return np.bincount(self.voter, values, len(self.home)).astype(float, copy=False)

    def by_window(self, values: Floats) -> Floats:
        """Sums of one value for each voter."""
        return np.bincount(self.home, values, self.windows).astype(float, copy=False)


def logistic(odds: Floats) -> Floats:
    """Rounded first, so that a tie stays one whatever order its terms were added in."""
    return 0.5 + 0.5 * np.tanh(odds.round(9) / 2)


def log_odds(chance: Floats | float) -> Floats:
    bounded = np.clip(chance, 1e-12, 1 - 1e-12)
    return np.asarray(np.log(bounded / (1 - bounded)))
