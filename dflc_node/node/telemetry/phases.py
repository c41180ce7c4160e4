"""The time that each phase of a round took, from the node's events."""

from collections.abc import Callable
from time import monotonic

from dflc_node.node.events import Advanced, Events, Proposed, Trained

PHASES = ("train", "consensus", "aggregate")


def on_phase(events: Events, took: Callable[[int, str, float], object]) -> None:
    """Have `took` called with the round, the phase and its seconds."""
    proposed: dict[int, float] = {}

    def on_advanced(event: Advanced) -> None:
        round = event.snapshot.state.round
        if event.cause == "computed":
            took(round, "consensus", max(event.since - proposed.get(round, event.since), 0))
            took(round, "aggregate", monotonic() - event.since)
        proposed.clear()

    events.on(Proposed, lambda event: proposed.setdefault(event.round, monotonic()))
    events.on(Trained, lambda event: took(event.round, "train", event.seconds))
    events.on(Advanced, on_advanced)
