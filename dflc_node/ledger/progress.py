"""Whether rounds move the model, and why not."""

from collections.abc import Callable, Iterable

from dflc_node.aggregation.reasons import Reason
from dflc_node.ledger.state import State
from dflc_node.wire.quorums import Quorums, node_names

_PAGE = 64  # states


def idle_rounds(states: Callable[[int, int], Iterable[State]], last: State) -> int:
    """How many rounds in a row, up to that state, have left the model as it was."""
    since = last.round
    while page := list(states(since - _PAGE, since - 1)):
        for state in reversed(page):
            if state.model != last.model:
                return last.round - since
            since = state.round
    return last.round - since


def why_idle(state: State, rounds: int) -> str:
    """For a state that has left the model as it was, the last of that many."""
    needed = Quorums.of(len(state.reasons)).updates_needed(len(state.proofs))

    def having(reason: Reason) -> list[int]:
        return [node for node, flags in enumerate(state.reasons) if flags & reason]

    causes = [
        f"{node_names(nodes)} {what}"
        for reason, what in ((Reason.EMPTY, "sent no change"), (Reason.ABSENT, "did not take part"))
        if (nodes := having(reason))
    ]
    cause = f"it takes {needed} update{'s' * (needed > 1)}, and {', and '.join(causes)}"
    return (
        f"the model has not changed since round {state.round - rounds}: "
        f"{cause if causes and not any(state.weights) else 'the updates add up to nothing'}"
    )
