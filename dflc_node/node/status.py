"""A running node at one moment, as an immutable value. Telemetry reads this, not the replica.

It holds no blob: whoever kept it would keep a model mapped, and then free it on the event loop.
"""

from dataclasses import dataclass

from dflc_node.ledger.state import State
from dflc_node.replica.replica import Replica
from dflc_node.wire.messages import Certificate
from dflc_node.wire.quorums import Quorums, node_names

WAY_OUT = (
    "To go on from the newest model that any home holds, run "
    "`dflc init DIR --nodes N --from HOME`; `dflc status HOME` says what a home holds"
)


@dataclass(frozen=True)
class NodeStatus:
    quorums: Quorums
    me: int
    final: State
    certificate: Certificate | None
    final_age: float  # seconds
    idle: int  # final rounds since the model last moved
    round: int  # that it is working on
    round_age: float
    delay: float  # seconds that a proposal is expected to take
    behind: int  # certified rounds that it has yet to finish
    connected: frozenset[int]
    recovering: bool
    finished: bool  # it holds its last round
    waiting_for: str
    # Each is None, or says what is wrong.
    starved: str | None  # this round lacks the updates to move the model, and has for long
    frozen: str | None
    failing: str | None
    damage: str | None
    depth: int  # messages and jobs waiting
    counts: dict[str, int]  # since the start: bytes, and strangers
    cpu_on_loop: dict[str, float]  # seconds of work that was too small for its thread

    @property
    def away(self) -> set[int]:
        return set(range(self.quorums.nodes)) - self.connected - {self.me}

    @property
    def unready(self) -> str | None:
        """A node is ready when the cluster can count on its vote, and rounds move the model."""
        if (connected := len(self.connected) + 1) < self.quorums.quorum:
            return f"{connected} nodes are connected, and a round needs {self.quorums.quorum}"
        if self.recovering or self.damage:
            return "it is recovering, and does not vote yet"
        if self.behind > 2:
            return f"it is catching up to round {self.round - 1 + self.behind}"
        return self.frozen or self.starved


def waiting_for(replica: Replica, quorums: Quorums) -> str:
    recovery, live = replica.recovery, replica.live.get(replica.round)
    if recovery.doubted:
        unheard = node_names(recovery.unheard) or "its peers"
        return f"word from {unheard}, as this home may be out of date and does not vote until then"
    if replica.finality.certified_round > replica.state.round:
        return "a peer to catch up from"
    if live is None:
        return f"word from {node_names(recovery.unheard) or 'its peers'}, before it signs anything"
    if replica.round == replica.state.round:
        return f"{quorums.one_honest} attestations of round {replica.round}"
    if late := {node for node in live.uncommitted if not live.offered(node)}:
        return f"the proposals of {node_names(late)}"
    if live.undecided:
        return f"votes on the proposals of {node_names(live.undecided)}"
    return f"the payloads of {node_names(live.lacking)}" if live.lacking else "its step"


def starvation(replica: Replica) -> str | None:
    """Why a round that has its quorum cannot move the model yet."""
    live, awaited = replica.live.get(replica.state.round + 1), replica.awaited()
    if not live or not awaited or not live.empty:
        return None
    return (
        f"the model cannot move in round {live.context.round} without {node_names(awaited)}: it "
        f"takes {live.context.config.needed} updates, and {node_names(live.empty)} sent no change"
    )


def dead_end(replica: Replica, quorums: Quorums) -> str | None:
    """Why no round can ever follow, unless homes are replaced."""
    observers = replica.recovery.observers(replica.finality.certified_round + 1)
    if len(observers) <= quorums.faulty or (replica.recovery.doubted and replica.recovery.unheard):
        return None
    return (
        f"the homes of {node_names(observers)} are damaged or out of date, and may have forgotten "
        f"their votes; {quorums.nodes} nodes can do without {quorums.faulty}. Nothing was deleted: "
        f"put the newest homes back, or restore all from one moment. {WAY_OUT}"
    )
