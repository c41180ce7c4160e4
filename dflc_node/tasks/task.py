"""The interface between a node and the model that it trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from numpy.random import SeedSequence

from dflc_node.aggregation.layout import Array, Weights
from dflc_node.aggregation.structure import Adapter, Structure
from dflc_node.tasks.measuring import as_loss, as_metrics

PUBLIC = ("epsilon",)  # the metrics of a private task that say nothing of its data


@dataclass(frozen=True)
class Site:
    """Where a task runs."""

    index: int
    count: int
    device: str  # "cpu" or "cuda:N", by the time that a user's factory sees it
    seed: int  # the same on every site, so no secret may come from it
    options: Mapping[str, Any]  # the `task.*` and `site.*` settings, without their prefixes
    threads: int = 1
    seat: int = 0  # its place among the sites on this machine
    train_seed: int | None = field(default=None, repr=False)  # the local setting of that name
    rank: int = 0  # this process's place among the site's
    processes: int = 1
    agreed: Mapping[str, Any] = field(default_factory=dict, repr=False)  # `task.*` alone
    local: Mapping[str, Any] = field(default_factory=dict, repr=False)  # `site.*` alone

    def given(self, agreed: Mapping[str, Any], local: Mapping[str, Any]) -> Self:
        return replace(self, options={**agreed, **local}, agreed=agreed, local=local)

    def entropy(self, round: int) -> SeedSequence:
        """The randomness for a round's training: fresh from the OS, unless `train_seed` is set.

        A peer that could predict it could subtract the noise that keeps this site's data private.
        """
        if self.train_seed is None:
            return SeedSequence()
        key = (self.rank,) if self.rank else ()  # rank 0 draws what a lone process would
        return SeedSequence([self.train_seed, self.index, round], spawn_key=key)


class Examples(NamedTuple):
    """A round's labelled training data in a built-in task, in the order in which it is used."""

    inputs: Array
    labels: Array
    classes: int
    stamp: Callable[[Array], None]  # writes the task's backdoor trigger into inputs


Taint = Callable[[Examples], None]
"""An attacker's change to the examples, in place. It is pickled, to reach the task's process."""


@dataclass(frozen=True)
class Turn:
    """One round's training."""

    round: int
    expired: Callable[[], bool] = lambda: False
    """True once the node must send what it has. Ask between steps, after at least one.

    All ranks of a site get the same answer to their nth call.
    """
    show: Callable[[Examples], None] = field(default=lambda _: None, repr=False)
    """Built-in tasks pass their data through this before they train on it."""
    entropy: SeedSequence = field(default_factory=SeedSequence, repr=False)
    """This site's secret for the round. Seed your own generators from it, and never send it."""


class Task(ABC):
    """A node calls these from one thread. The arrays that it passes are valid until next `load`."""

    structure: Structure
    device: str = "cpu"
    """Where it trains, which need not be where its site asked."""
    public: tuple[str, ...] | None = None
    """With differential privacy, the only metrics that may leave. The site is then no witness."""
    adapter: Adapter | None = None
    remark: str = ""
    """What whoever makes a cluster of it should be told."""
    model_round: int = 0
    """The round whose model `evaluate` is to measure."""
    decide: Callable[[bytes, bytes, Weights], dict[str, Any]] | None = None
    """Answers a request's body from the model with this hash and weights, in another thread."""

    @abstractmethod
    def initial(self, name: str) -> Array:
        """A tensor as it was built. At `init`, these become the first model."""

    def join(self, agreed: Structure, frozen: Mapping[str, Array]) -> None:
        """Take up what never changes, before the first `load`. Refuse another architecture."""
        self.structure.check_against(agreed)

    @abstractmethod
    def load(self, model: Weights) -> None:
        """Take up the agreed model."""

    @abstractmethod
    def train(self, turn: Turn, update: Weights) -> object:
        """Train, then fill `update` with each parameter's change and each buffer's new value.

        If the result is a mapping, its numbers are recorded.
        """

    def save(self, path: Path) -> None:  # noqa: B027
        """Write what this site keeps to itself, if anything. It is called after each training."""

    def restore(self, path: Path) -> None:  # noqa: B027
        """Take that up again, after `join`. The file may not exist."""

    @abstractmethod
    def evaluate(self) -> Mapping[str, Any]:
        """Measure the model that was loaded. Callers pass the result through `as_metrics`."""

    def loss(self, entropy: SeedSequence) -> float | None:
        """How badly the loaded model fits some of this site's data, which `entropy` chooses.

        The node compares models by it, as a witness. None if the task cannot tell.
        """
        return as_loss(as_metrics(self.evaluate()))
