"""What a node proposes in each round: a fresh update if it can, and otherwise a late one."""

import asyncio
from enum import Enum, auto
from time import monotonic

from dflc_node.consensus.step import Committed, Decided, QuorumIn
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import Snapshot
from dflc_node.node.driver.driver import Driver
from dflc_node.node.events import Advanced, Delivered, Events, LeftOut
from dflc_node.node.rounds.late import LateUpdate
from dflc_node.wire.blobs import Blob, MakeBlob


class _Fate(Enum):
    """Of the node's last finished update."""

    UNSENT = auto()
    SENT = auto()  # in this round
    MISSED = auto()  # it was sent, and the round closed before it arrived
    COUNTED = auto()  # as a late one


class Offers:
    """A node has one proposal a round. It keeps its last update until a newer one is finished."""

    def __init__(
        self,
        me: int,
        staleness: int,
        driver: Driver,
        payloads: Payloads,
        make_blob: MakeBlob,
        events: Events,
    ) -> None:
        self._me, self._staleness = me, staleness
        self._driver = driver
        self._payloads, self._make_blob = payloads, make_blob
        self._publish = events.publish
        self._snapshot: Snapshot | None = None
        self._round = 0
        self.open = False  # this round can still take a proposal from this node
        self._sent_at: float | None = None
        self._kept: LateUpdate | None = None
        self._fate = _Fate.UNSENT
        self._too_late = 0  # the age of the last update, if it was finished beyond the staleness
        self.training: tuple[int, float] | None = None  # for which round, and since when
        self._repeat = asyncio.Event()
        events.on(Advanced, self._on_advanced)
        events.on(QuorumIn, self._on_quorum)
        events.on(Committed, self._on_committed)
        events.on(Decided, self._on_decided)

    @property
    def unsent(self) -> bool:
        """Whether a finished update has yet to count."""
        return self._kept is not None and self._fate in (_Fate.UNSENT, _Fate.MISSED)

    @property
    def missed(self) -> bool:
        return self._kept is not None and self._fate is _Fate.MISSED

    def finished(self, base: Snapshot, payload: Blob) -> None:
        """Propose the result of a training if its round is still open, and keep it in any case."""
        round = base.state.round + 1
        self._too_late = age if (age := self._round - round) > self._staleness else 0
        sound = not self._payloads.check(payload) and self._payloads.holds_update(payload)
        self._kept, self._fate = None, _Fate.UNSENT
        if sound and not self._too_late:
            self._kept = LateUpdate(self._payloads, payload, round, base.model)
        if round == self._round and self.open:
            self._send(payload)

    async def send_kept(self) -> None:
        kept, snapshot, round = self._kept, self._snapshot, self._round
        if kept and snapshot and self.open and self._driver.replica.wants_proposal():
            self.open = False
            payload = await asyncio.to_thread(self._make_blob, kept.pieces(round, snapshot.model))
            if round == self._round:
                self._send(payload, still_kept=kept is self._kept)

    async def run(self) -> None:
        while True:
            await self._repeat.wait()
            self._repeat.clear()
            await self.send_kept()

    def _send(self, payload: Blob, *, still_kept: bool = True) -> None:
        self.open, self._sent_at = False, monotonic()
        self._fate = _Fate.SENT if still_kept else self._fate
        self._driver.propose(self._round, payload)

    def _on_quorum(self, event: QuorumIn) -> None:
        """A node that is still busy with an earlier round sends its last update again.

        That spares the rest the grace. But they then run ahead faster, so it stops once the
        work in hand has used half of the staleness.
        """
        age = self._round - self.training[0] if self.training else 0
        if event.round == self._round and 0 < age <= self._staleness / 2:
            self._repeat.set()

    def _on_committed(self, event: Committed) -> None:
        if event.round == self._round and self._sent_at:
            self._publish(Delivered(self._sent_at))

    def _on_decided(self, event: Decided) -> None:
        self.open &= event.round != self._round

    def _on_advanced(self, event: Advanced) -> None:
        state = event.snapshot.state
        included = self._me in dict(state.subset)
        if not included and event.cause == "computed":
            self._publish(LeftOut(state.round, self._why_absent(event.since)))
        if self._kept and self._fate is _Fate.SENT:
            self._fate = _Fate.COUNTED if included else _Fate.MISSED
            if included and self._kept.round == state.round:
                self._kept = None
        self._snapshot, self._round = event.snapshot, state.round + 1
        self.open, self._sent_at = True, None
        self._repeat.clear()
        if self._kept and self._round - self._kept.round > self._staleness:
            self._kept = None

    def _why_absent(self, closed: float) -> str:
        if self._sent_at:
            return (
                f"its update had not reached the others {max(closed - self._sent_at, 0):.1f} s "
                "after it was sent; if that goes on, the uplink is too slow for `grace.floor`"
            )
        if self._too_late:
            return (
                f"its last training took {self._too_late} rounds, and `staleness` is "
                f"{self._staleness}; train less, or stop when `turn.expired()`"
            )
        if self.training:
            round, since = self.training
            return f"it has been training for round {round} for {max(closed - since, 0):.1f} s"
        return "it had not begun to train, as it was behind, recovering or still evaluating"
