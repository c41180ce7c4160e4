"""A node's timers: closing a round, asking for a repair, and saying what a stall is waiting for."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from dflc_node.network.waits import POLL, at_most, until
from dflc_node.node.driver.inbox import Inbox
from dflc_node.node.hooks import Insider
from dflc_node.node.rounds.deadlines import Waiting
from dflc_node.wire.messages import Proposal
from dflc_node.wire.quorums import node_names

log = logging.getLogger(__name__)

STALL = 10.0  # seconds beyond what a round is agreed to take


class Timers:
    def __init__(
        self, node: Insider, waiting: Waiting, inbox: Inbox, changed: Callable[[], None]
    ) -> None:
        self._replica = node.replica
        self._mesh = node.mesh
        self._quorums = node.genesis.quorums
        self._me = node.member.signer.index
        self._waiting = waiting
        self._inbox = inbox
        self._changed = changed
        self._review = asyncio.Event()
        self._missing = 0
        self._open: set[int] = set()  # rounds that have their quorum, and are not closed

    def quorum_in(self, round: int) -> None:
        self._open.add(round)
        self.review()

    def review(self) -> None:
        """A peer came or went, or a round ended."""
        self._review.set()

    def progressed(self) -> None:
        """The proposal that was waited for may have committed, leaving only those of the dead."""
        missing = len(self._replica.rounds[self._replica.round].uncommitted)
        if self._open and missing != self._missing:
            self.review()
        self._missing = missing

    async def close_rounds(self) -> None:
        while True:
            pause = None
            for round in sorted(self._open):
                live, left = self._replica.rounds.get(round), 0.0
                if live and round > self._replica.state.round:
                    # Set here, since a journal can bring the quorum before the round has begun.
                    self._waiting.quorum_at = self._waiting.quorum_at or monotonic()
                    left = self._waiting.close_at(live.uncommitted) - monotonic()
                if left > 0:
                    pause = left
                else:
                    self._open.remove(round)
                    self._replica.close(round)
                    self._changed()
            await at_most(pause, self._review.wait())
            self._review.clear()

    async def repair(self, round: int, proposer: int) -> None:
        """A payload that is still arriving gets the grace, since a repair would double its cost."""
        patience = max(self._waiting.grace, self._waiting.delay / 2)
        await asyncio.sleep(2 * POLL)
        await until(lambda: not self._is_arriving(round, proposer), patience)
        self._replica.repair(round, proposer)
        self._changed()

    def _is_arriving(self, round: int, proposer: int) -> bool:
        label, live = self._inbox.receiving.get(proposer), self._replica.rounds.get(round)
        return live is not None and (isinstance(label, Proposal) or live.checking(proposer))

    async def report_stalls(self, last_round: float) -> None:
        began, threshold = 0.0, 0.0
        while True:
            await asyncio.sleep(1)
            if self._waiting.began != began:
                began, threshold = self._waiting.began, STALL + 2 * self._waiting.delay
            waited = monotonic() - began
            if waited > threshold and self._replica.finality.final_round < last_round:
                threshold *= 2
                self._report(waited)

    def _report(self, waited: float) -> None:
        replica, needed = self._replica, self._quorums.quorum
        away = set(range(self._quorums.nodes)) - self._mesh.sessions.keys() - {self._me}
        live = replica.rounds[replica.round]
        if replica.observing is None:
            awaited = f"{needed} peers to say how far they are, before it can recover"
        elif replica.finality.certified_round > replica.state.round:
            awaited = "a peer to catch up from"
        elif replica.round == replica.state.round:
            awaited = f"{self._quorums.one_honest} attestations of round {replica.round}"
        elif late := {node for node in live.uncommitted if not live.offered(node)}:
            awaited = f"the proposals of {node_names(late)}"
        elif live.undecided:
            awaited = f"votes on the proposals of {node_names(live.undecided)}"
        else:
            awaited = f"the payloads of {node_names(live.lacking)}" if live.lacking else "its step"
        # With everyone connected, this may be no more than a long first training.
        log.log(
            logging.WARNING if away else logging.INFO,
            "round %d has been waiting %.0f s for %s%s",
            replica.round,
            waited,
            awaited,
            f"; not connected: {node_names(away)} (a round needs {needed} nodes)" if away else "",
        )
