"""What a node that holds its last round makes of it."""

from unittest.mock import MagicMock

import pytest
from msgspec.structs import replace

from dflc_node.ledger.state import State
from dflc_node.node.events import Events, Final, Trained, TrainingFailed
from dflc_node.node.progress import Progress


class Runs:
    """A round is M if the model moves, . if not, and W if this node's update has weight too."""

    def __init__(self, home):
        self.home, self.states = home, [State.first(bytes(32), bytes(32), 4)]

    def run(self, rounds, training=""):
        """In `training`, x is a failure and anything else a success."""
        ledger = MagicMock(final=len(self.states) - 1, state=self.states.__getitem__)
        ledger.states = lambda first, last: self.states[max(first, 0) : last + 1]
        scheduler, events = MagicMock(submit=lambda work, _: work.run()), Events()
        progress = Progress(self.home, 0, ledger, scheduler, events)
        for kind in rounds:
            last = self.states[-1]
            model = last.model if kind == "." else last.digest
            weights = (float(kind == "W"), float(kind != "."), 0, 0)
            self.states.append(replace(last, round=last.round + 1, model=model, weights=weights))
            events.publish(Final(self.states[-1], None))
        for outcome in training:
            events.publish(TrainingFailed(1, "no data") if outcome == "x" else Trained(1, 0))
        return progress.failure()


@pytest.mark.parametrize(
    ("before", "rounds", "since"),
    [
        ("", "...", 0),
        ("MM", "..", 2),
        ("", "M.....", 1),
        ("M.", "", 1),
        ("", "M....", None),
        ("..", "M", None),
    ],
)
def test_a_run_fails_if_the_model_never_moved_in_it_or_has_long_stood_still(
    tmp_path, before, rounds, since
):
    runs = Runs(tmp_path)
    runs.run(before)
    failure = runs.run(rounds)
    assert failure is None if since is None else f"not changed since round {since}:" in failure


def test_failed_training_is_counted_across_restarts_until_it_works(tmp_path):
    runs = Runs(tmp_path)
    assert "no data" in runs.run("MM", "x")  # it has never worked
    assert runs.run("W", "o") is None
    assert runs.run("MMM", "xxx") is None
    assert "5 rounds running: no data" in runs.run("MM", "xx")
    assert "5 rounds running" in runs.run("")
    assert runs.run("W", "o") is None
