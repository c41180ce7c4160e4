"""What all tests have in common."""

from abc import ABC, abstractmethod
from typing import ClassVar

from dflc_node.aggregation.d2ts.evidence import Evidence
from dflc_node.aggregation.exact import Floats
from dflc_node.aggregation.reasons import Reason
from dflc_node.aggregation.rule import RuleState


class Screen(ABC):
    """A test that answers one kind of attack. Its `state` is its own, and is updated in place."""

    reason: ClassVar[Reason]

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def start(self, nodes: int) -> RuleState:
        return {}

    @abstractmethod
    def score(self, state: RuleState, seen: Evidence) -> Floats:
        """1 for an update within the honest range, and down to 0 beyond it."""

    def learn(self, state: RuleState, seen: Evidence, pulls: Floats, stride: float) -> None:  # noqa: B027
        """The core's step is known: its product with each update, and its length."""
