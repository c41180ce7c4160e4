"""The interface between a node and the model that it trains."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from dflc_node.aggregation.layout import Weights


@dataclass(frozen=True)
class Site:
    """Where a task runs."""

    index: int
    count: int
    device: str
    seed: int  # the same on every site
    options: Mapping[str, Any]  # the `task.*` and `site.*` settings, without their prefixes
    threads: int = 1


@dataclass(frozen=True)
class Turn:
    """One round's training."""

    round: int
    expired: Callable[[], bool]
    """True once the node must send what it has. Ask between steps, after at least one."""


class Task(Protocol):
    """A node calls these from one thread. The arrays that it passes are valid until next `load`."""

    def initial(self) -> Weights:
        """The weights as built. They give the names and shapes, and at `init` the first model."""

    def load(self, model: Weights) -> None:
        """Take up the agreed model."""

    def train(self, turn: Turn, update: Weights) -> None:
        """Train, then fill `update` with each parameter's change and each buffer's new value."""

    def evaluate(self) -> Mapping[str, float]:
        """Measure the model that was loaded."""
