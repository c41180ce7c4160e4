"""What a node writes to its log about rounds, peers' faults and stalls."""

import asyncio
import logging
from collections.abc import Callable

from dflc_node.aggregation.reasons import Reason, explain, label
from dflc_node.ledger.state import State
from dflc_node.node.events import Events, Faulted, Final, LeftOut, Stood
from dflc_node.node.status import WAY_OUT, NodeStatus
from dflc_node.wire.faults import Fault
from dflc_node.wire.quorums import node_names

log = logging.getLogger(__name__)

STALL = 10.0  # seconds beyond twice what a round is agreed to take
_SEEN = {
    Fault.MALFORMED: "sent a malformed message",
    Fault.FLOOD: "sends more than an honest node would, and is being slowed down",
    Fault.BAD_SIGNATURE: "sent a false signature",
    Fault.EQUIVOCATION: "signed two different proposals for one round",
    Fault.CONFLICTING_VOTE: "voted twice differently; only its first vote counts",
    Fault.BAD_PAYLOAD: "proposed an invalid update",
    Fault.FALSE_ACCUSATION: "proposed a false proof of equivocation",
    Fault.BAD_FRAGMENT: "sent a false erasure fragment",
    Fault.BAD_COIN: "sent a false coin share",
    Fault.BAD_CHECKPOINT: "served a false checkpoint",
    Fault.SLOW_SOURCE: "serves checkpoints far more slowly than others, and is passed over",
}


class Narrator:
    def __init__(self, status: Callable[[], NodeStatus], events: Events) -> None:
        self._status = status
        self._told: set[tuple[int, Fault]] = set()
        now = status()
        self._me, self._final = now.me, now.final
        self._absent = self._slighted = 0  # rounds in a row
        self._left_out = 0  # the last round that was decided without this node
        self._idle_told = 0  # the idle rounds at the last warning
        self._doubted, self._observing = now.recovering, 0
        if now.damage:
            log.warning("%s; this node will only observe until peers have mended it", now.damage)
        events.on(Faulted, self._on_fault)
        events.on(Final, self._on_final)
        events.on(LeftOut, self._on_left_out)
        events.on(Stood, self._on_standing)

    async def run(self) -> None:
        """Say what a long round is waiting for, and again each time that the wait doubles."""
        round, threshold, starved = 0, 0.0, None
        while True:
            await asyncio.sleep(1)
            now = self._status()
            if now.round != round:
                round, threshold = now.round, STALL + 2 * now.delay
            if now.starved and now.starved != starved:
                log.warning("%s; it waits for at most `grace.cap`", now.starved)
            starved = now.starved
            if now.round_age > threshold and not now.finished:
                threshold *= 2
                _report_stall(now)

    def _on_fault(self, event: Faulted) -> None:
        """Only the first of each kind from each peer."""
        peer, fault, detail = event
        if (peer, fault) not in self._told:
            self._told.add((peer, fault))
            log.warning("node%d %s (%s)", peer, _SEEN[fault], detail or fault.value)

    def _on_final(self, event: Final) -> None:
        before, self._final = self._final, event.state
        if excluded := event.state.excluded - before.excluded:
            log.warning("excluded %s for good, for equivocating", node_names(excluded))
        log.info("round %d is final: model %s", event.state.round, event.state.model.hex()[:12])
        self._on_own_weight(event.state)
        if event.state.last and (best := event.state.best):
            log.info(
                "stopping, as `patience` has run out; the best model is of round %d", best.round
            )
        if event.state.model != before.model:
            self._idle_told = 0
        elif (now := self._status()).idle >= 2 * self._idle_told:
            self._idle_told = now.idle
            log.warning("%s", now.frozen)

    def _on_left_out(self, event: LeftOut) -> None:
        self._absent = self._absent + 1 if event.round == self._left_out + 1 else 1
        self._left_out = event.round
        if self._me not in self._final.excluded:
            _now_and_then(
                self._absent, f"this node was left out of round {event.round}", event.cause
            )

    def _on_own_weight(self, state: State) -> None:
        """Its absence is told apart, with a cause that only this node knows."""
        reasons = Reason(state.reasons[self._me]) & ~(
            Reason.ABSENT | Reason.EXCLUDED | Reason.TOO_FEW
        )
        counted = dict(state.guests).get(self._me)
        self._slighted = self._slighted + 1 if reasons else 0
        if reasons:
            what = f"this node's weight in round {state.round} was {state.weights[self._me]:.2f}"
            why = explain(map(label, reasons), counted)
            _now_and_then(self._slighted, what, why, harmless=(counted or 0) > 0.5)

    def _on_standing(self, event: Stood) -> None:
        _, observing, doubted, _ = event.standing
        if doubted and not self._doubted:
            log.warning(
                "a peer holds something of this node's that its journal lacks, so this home is "
                "out of date; it will only observe until it is safe to vote again"
            )
        if observing > max(self._observing, self._final.round):
            log.info("observing through round %d", observing)
        self._doubted, self._observing = doubted, observing


def _now_and_then(rounds: int, what: str, why: str, *, harmless: bool = False) -> None:
    """For what has lasted that many rounds: at 1, 2, 4, 8 and so on, and from 4 as a warning."""
    if rounds.bit_count() == 1:
        level = logging.INFO if harmless or rounds < 4 else logging.WARNING
        log.log(level, "%s%s: %s", what, f" ({rounds} rounds running)" * (rounds > 1), why)


def _report_stall(now: NodeStatus) -> None:
    awaited = "a peer that holds what its home lacks" if now.damage else now.waiting_for
    way_out = f". {WAY_OUT}" if now.away and (now.damage or now.recovering) else ""
    needs = f"; not connected: {node_names(now.away)} (a round needs {now.quorums.quorum} nodes)"
    # With everyone connected, this may be no more than a long first training.
    log.log(
        logging.WARNING if now.away else logging.INFO,
        "round %d has been waiting %.0f s for %s%s%s",
        now.round,
        now.round_age,
        awaited,
        needs if now.away else "",
        way_out,
    )
