"""One round: the common subset of Ben-Or, Kelmer and Rabin.

A node votes for a proposal when its broadcast commits, and against the rest only after Q
agreements have decided for. Every honest proposal commits in the end, so that moment comes; from
then on every agreement has every honest input, and ends. The subset is those decided for. It is
the same everywhere, has at least Q members, and each of them committed at an honest node, so its
payload can be had.
"""

from collections.abc import Iterable, Set
from functools import partial
from typing import Any

from dflc_node.consensus.agreement import Agreement
from dflc_node.consensus.broadcast import Broadcast, Dispersal
from dflc_node.consensus.coded import CodedBroadcast
from dflc_node.consensus.context import Context
from dflc_node.consensus.direct import DirectBroadcast
from dflc_node.consensus.step import Committed, Decided, Job, Missing, QuorumIn
from dflc_node.consensus.tally import Senders
from dflc_node.wire.blobs import Blob
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import (
    BulkMessage,
    Echo,
    Estimate,
    FetchPayload,
    Header,
    Proposal,
    Ready,
    Term,
    Vote,
)

BROADCASTS: dict[str, type[Broadcast]] = {"direct": DirectBroadcast, "coded": CodedBroadcast}


class CommonSubset:
    def __init__(self, context: Context, broadcast: type[Broadcast]) -> None:
        self.context = context
        self._disperse = partial(
            broadcast.disperse, context.identity, context.round, context.config.parent
        )
        proposers = [i for i in range(context.quorums.nodes) if i not in context.config.excluded]
        self._broadcasts = {i: broadcast(context, i) for i in proposers}
        self._agreements = {i: Agreement(context, i) for i in proposers}
        self.uncommitted = set(proposers)
        self.undecided = set(proposers)
        self.lacking: set[int] = set()  # chosen, but the payload is not here
        self._chosen: dict[int, Blob] = {}
        self.empty: set[int] = set()  # chosen, and the payload holds no update
        self._quorum_in = False  # Q have committed or been chosen, which starts the grace
        self._quorum_chosen = False
        self._closed = False
        self._delivered = False
        self.proposed = False
        self.header: Header | None = None  # this node's own

    def propose(self, payload: Blob) -> None:
        """Offer this node's payload. Only the first call of a round counts, across crashes too."""
        if self.context.voting and not self.proposed and self.context.me in self._broadcasts:
            self._sign(payload, journalled=False)

    def receive(self, senders: Senders, message: Vote | FetchPayload | BulkMessage) -> None:
        self._route(senders, message)
        if self.context.own:
            self._hear_self()

    def finish(self, job: Job, result: Any) -> None:
        job.then(result)
        self._review(job.proposer)
        self._hear_self()

    def close(self) -> None:
        """Stop waiting for the proposals that have not committed, as soon as Q are chosen."""
        self._closed = True
        self._reject_the_rest()
        self._hear_self()

    def repair(self, proposer: int) -> None:
        self._broadcasts[proposer].repair()

    def awaited(self, observers: Set[int]) -> set[int]:
        """The proposers to wait for, if the model can move with their updates but not without."""
        lacking = self.context.config.needed - len(self._chosen) + len(self.empty)
        open_ = (self.undecided | self.lacking) - (observers & self.uncommitted)
        return open_ if 0 < lacking <= len(open_) else set()

    def offered(self, proposer: int) -> bool:
        """Whether anything has come from the proposer itself."""
        return self._broadcasts[proposer].offered

    def checking(self, proposer: int) -> bool:
        """Whether the proposer's payload is here, and waits for its validity check."""
        return self._broadcasts[proposer].checking

    def payloads(self) -> dict[int, Blob]:
        """Those that have committed and are here."""
        return {node: blob for node, each in self._broadcasts.items() if (blob := each.payload)}

    def restore(self, journal: Iterable[Vote | Estimate | BulkMessage]) -> None:
        """Stand by everything that was journalled before a crash."""
        for item in journal:
            proposer = item.proposer
            if isinstance(item, BulkMessage) and proposer == self.context.me:
                self._sign(item.body, journalled=True)
            elif isinstance(item, BulkMessage | Ready):
                self._broadcasts[proposer].restore(item)
            elif not isinstance(item, Echo):
                self._agreements[proposer].restore(item)
        self._hear_self()

    def admit(self, peer: int) -> None:
        """The peer can take this round's messages: send it all so far, and from now on."""
        if peer in self.context.listeners:
            return
        self.context.listeners |= {peer}
        own = self._broadcasts.get(self.context.me)
        holds_mine = own is not None and own.has_echoed(peer)
        for to, message in self.context.history:
            if to is None or (to == peer and not (holds_mine and isinstance(message, BulkMessage))):
                self.context.answer(peer, message)

    def dismiss(self, peer: int) -> None:
        """The peer's connection is gone."""
        self.context.listeners -= {peer}
        for broadcast in self._broadcasts.values():
            broadcast.forget(peer)

    def _sign(self, payload: Blob, *, journalled: bool) -> None:
        def send(dispersal: Dispersal) -> None:
            if self.context.voting:
                self.header = dispersal.header
                if not journalled:
                    self.context.keep(BulkMessage(Proposal(dispersal.header), payload))
                self._broadcasts[self.context.me].propose(dispersal)

        self.proposed = True
        cost = len(payload) * self._broadcasts[self.context.me].DISPERSAL_COST
        self.context.job(self.context.me, cost, partial(self._disperse, payload), send)

    def _hear_self(self) -> None:
        while self.context.own:
            self._route({self.context.me}, self.context.own.popleft())

    def _route(self, senders: Senders, message: Vote | FetchPayload | BulkMessage) -> None:
        proposer = message.proposer
        if proposer not in self._broadcasts:
            self.context.blame_all(senders, Fault.MALFORMED)
            return
        if type(message) is Term:
            self._agreements[proposer].on_term(senders, message.bit)
        elif type(message) is Ready:
            self._broadcasts[proposer].on_ready(senders, message.digest)
        elif type(message) is Echo or type(message) is BulkMessage or type(message) is FetchPayload:
            self._broadcasts[proposer].receive(senders, message)
        else:
            self._agreements[proposer].on_ballot(senders, message)
        self._review(proposer)

    def _review(self, proposer: int) -> None:
        """Carry one proposer's progress from its broadcast to its agreement to the subset."""
        broadcast, agreement = self._broadcasts[proposer], self._agreements[proposer]
        if broadcast.committed is not None and proposer in self.uncommitted:
            self.uncommitted.remove(proposer)
            agreement.accept()
            if proposer == self.context.me:
                self.context.step.events.append(Committed(self.context.round))
            if len(self._broadcasts) - len(self.uncommitted) == self.context.quorums.quorum:
                self._start_grace_once()
        if agreement.decision is not None and proposer in self.undecided:
            self._on_decision(proposer, agreement.decision)
        if proposer in self.lacking and (payload := broadcast.payload):
            self.lacking.remove(proposer)
            self._chosen[proposer] = payload
            if not self.context.config.usable(payload):
                self.empty.add(proposer)
        if not (self.undecided or self.lacking or self._delivered):
            self._delivered = True
            payloads = dict(sorted(self._chosen.items()))
            self.context.step.events.append(Decided(self.context.round, payloads))

    def _on_decision(self, proposer: int, accepted: int) -> None:
        self.undecided.remove(proposer)
        if not accepted:
            return
        self.lacking.add(proposer)
        if self._broadcasts[proposer].payload is None:
            self.context.step.events.append(Missing(self.context.round, proposer))
        if len(self.lacking) + len(self._chosen) == self.context.quorums.quorum:
            self._quorum_chosen = True
            self._start_grace_once()
            self._reject_the_rest()

    def _start_grace_once(self) -> None:
        if not self._quorum_in:
            self._quorum_in = True
            self.context.step.events.append(QuorumIn(self.context.round))

    def _reject_the_rest(self) -> None:
        if self._closed and self._quorum_chosen:
            for proposer in self.uncommitted:
                self._agreements[proposer].reject()
