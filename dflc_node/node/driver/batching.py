"""Group commit: handling votes in waves. All of it is tuning, and none affects safety.

A usual round is three waves, each with one vote for every proposer: ECHO, READY and AUX. Sent one
by one, they would take N * N writes and N fsyncs at each node. So a node holds a wave until it is
whole, sends it as the same bytes as every other node does, and handles equal frames once.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dflc_node.consensus.step import Durable, JournalEntry
from dflc_node.replica.replica import Replica
from dflc_node.wire import frames
from dflc_node.wire.messages import Aux, BulkMessage, ControlMessage, Estimate, Ready, Term, Vote

# Seconds for each unit of load, which is the peers times the members that share each core.
PATIENCE = 0.001  # for the rest of a wave: several times what a write and its read cost
GATHERING = 0.00005  # for equal votes to arrive, and be handled as one
_FEW = 12  # messages, for which another frame would cost more than sorting saves


@dataclass(slots=True)
class Waves:
    """How many votes of each wave this node has cast in one round."""

    echoes: int = 0
    readies: int = 0
    accepts: int = 0

    def ends_one(self, vote: Vote | Estimate | BulkMessage, proposers: int) -> bool:
        """`proposers` is how many can be expected to propose. A journalled payload is an ECHO."""
        if type(vote) is BulkMessage:
            self.echoes += 1
            return self.echoes >= proposers
        if type(vote) is Ready:
            self.readies += 1
            return self.readies >= self.echoes
        if type(vote) is Aux and (vote.epoch, vote.bit) == (0, 1):
            self.accepts += 1
            return self.accepts >= self.readies
        return type(vote) is not Term  # which a usual round does not wait for


class GroupCommit:
    """When to commit what has gathered, and how long to let incoming votes gather."""

    def __init__(self, replica: Replica, load: float) -> None:
        self._replica = replica
        self._load = load
        self._waves = defaultdict[int, Waves](Waves)
        self._commits = deque([0.0005], 8)  # the seconds of recent small ones
        self.gathering = GATHERING * load if GATHERING * load >= 0.001 else 0.0

    @property
    def patience(self) -> float:
        """Wait up to one fsync for the rest of a wave, since a late vote would cost two."""
        return PATIENCE * self._load + min(*self._commits, 0.25)

    def committed(self, seconds: float) -> None:
        self._commits.append(seconds)

    def should_flush(self, items: Iterable[Durable]) -> bool:
        """Whether nothing is gained by waiting for more than these. Give each item once."""
        flush = False
        for item in items:
            if type(item) is JournalEntry:
                round, vote = item
                expected = self._expected(round, vote.proposer) if type(vote) is BulkMessage else 0
                flush |= self._waves[round].ends_one(vote, expected)
        if len(self._waves) > 2:
            del self._waves[min(self._waves)]
        return flush

    def _expected(self, round: int, proposer: int) -> int:
        """This node's own proposal never waits, and nothing waits for a node that was absent."""
        live, parent = self._replica.live.get(round), self._replica.state
        if live is None or proposer == live.context.me:
            return 0
        peers = live.context.listeners - live.context.config.excluded
        return len(peers & dict(parent.subset).keys() if parent.subset else peers) + 1


def framed_in_waves(messages: Sequence[ControlMessage]) -> bytes:
    """Many messages are sorted into a frame for each kind, in the order that kinds first appear."""
    if len(messages) <= _FEW:
        return frames.batch(messages)
    kinds = defaultdict(list)
    for message in messages:
        kinds[type(message)].append(message)
    waves = (sorted(kind, key=lambda it: getattr(it, "proposer", 0)) for kind in kinds.values())
    return b"".join(map(frames.batch, waves))
