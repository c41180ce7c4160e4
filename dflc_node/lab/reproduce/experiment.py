"""What an experiment is: cells that can be measured one by one, and how to plot their rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from dflc_node.display.tables import Row

T = TypeVar("T")
_SCALES = ("quick", "standard", "full")


class Scale(NamedTuple):
    name: Literal["quick", "standard", "full"]
    settings: tuple[str, ...] = ()  # KEY=VALUE, for the experiments that learn from images

    def pick(self, quick: T, standard: T, full: T) -> T:
        return (quick, standard, full)[_SCALES.index(self.name)]


class Cell(NamedTuple):
    labels: Row
    measure: partial[list[Row]]  # its arguments' reprs identify the work


class Chart(NamedTuple):
    """All are names of columns. Rows that these do not tell apart are seeds of one point."""

    x: str  # `value` is whatever the column `varied` says
    y: tuple[str, ...]  # panels for each
    series: str
    panels: tuple[str, ...] = ()
    bars: bool = False
    log_x: bool = False
    log_y: bool = False


class Experiment(NamedTuple):
    cells: Sequence[Cell]
    chart: Chart
    alone: bool = False  # each cell needs the machine to itself
    check: Callable[[], object] = lambda: None  # raises at once what would stop it later
