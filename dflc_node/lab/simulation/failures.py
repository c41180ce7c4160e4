"""Counting the updates of a run that could not be sent, so that no result hides them."""

import sys
from collections import Counter

from dflc_node.errors import DflcError
from dflc_node.tasks.own import own_traceback, summary

MAX_RAISED = 5  # rounds in a row, after which a real node stops too


class Failures:
    def __init__(self) -> None:
        self.count = 0
        self.first = ""  # where and why
        self._raised = Counter[int]()  # by node, in a row

    def trained(self, node: int) -> None:
        self._raised[node] = 0

    def diverged(self, node: int, round: int) -> None:
        """This never ends a run, since it is how some rules lose to an attack."""
        self._record(f"node{node} in round {round}: the update held NaN or infinity")

    def raised(self, node: int, round: int, error: Exception) -> None:
        self._record(f"node{node} in round {round}: {summary(error)}")
        self._raised[node] += 1
        if self._raised[node] >= MAX_RAISED:
            raise fatal(f"node{node}'s training failed in {MAX_RAISED} rounds running", error)

    def _record(self, cause: str) -> None:
        self.count += 1
        self.first = self.first or cause


def fatal(what: str, error: Exception) -> DflcError:
    """Show the user's own traceback, and return the line that ends the command."""
    if not isinstance(error, DflcError):
        print(own_traceback(error), file=sys.stderr)
    return DflcError(f"{what}: {summary(error)}")
