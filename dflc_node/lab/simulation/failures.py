"""Counting the updates of a run that could not be sent, so that no result hides them."""

from collections import Counter

from dflc_node.errors import DflcError
from dflc_node.node.progress import MAX_FAILURES
from dflc_node.node.rounds.proposal import DivergedError
from dflc_node.tasks.own import TaskError


class Failures:
    def __init__(self) -> None:
        self.count = 0
        self.first = ""  # where and why
        self._raised = Counter[int]()  # by node, in a row

    def record(self, node: int, round: int, failure: TaskError | None) -> None:
        """Raise where a real node would stop, but never for NaN: it is how some rules lose."""
        raised = failure and not isinstance(failure, DivergedError)
        self._raised[node] = self._raised[node] + 1 if raised else 0
        if failure:
            self.count += 1
            self.first = self.first or f"node{node} in round {round}: {failure}"
            if self._raised[node] >= MAX_FAILURES:
                what = f"node{node}'s training failed in {MAX_FAILURES} rounds running"
                raise fatal(what, failure)


def fatal(what: str, error: TaskError) -> DflcError:
    """The error that ends the command, with the user's own traceback."""
    return TaskError(f"{what}: {error}", error.traceback)
