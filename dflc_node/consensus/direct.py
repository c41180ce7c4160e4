"""Direct broadcast: the payload goes whole to every node, and the erasure code only repairs.

A node that lacks a chosen payload asks everyone who echoed it for one fragment. At least k of
them are honest, so k fragments come. If they do not decode to the digest, it asks F + 1 of them
for the whole payload, and one of those is honest.
"""

from collections.abc import Callable, Iterator
from functools import partial

from dflc_node.consensus.broadcast import Broadcast, Claim, Dispersal
from dflc_node.consensus.context import Context, LocalIdentity
from dflc_node.consensus.tally import Senders
from dflc_node.wire.blobs import Blob, Bytes, digest_of
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import BulkMessage, Echo, FetchPayload, Header, Proposal, Repair


class DirectBroadcast(Broadcast):
    DISPERSAL_COST = 0

    def __init__(self, context: Context, proposer: int) -> None:
        super().__init__(context, proposer)
        self._held: Blob | None = None  # what this node echoed
        self._own_fragment: Blob | None = None
        self._repairing = False
        self._asked: set[tuple[int, bool]] = set()  # (holder, whole)
        self._fragments: dict[int, Blob] = {}
        self._decoding = False
        self._spoiled = False  # the fragments did not decode to the digest

    @staticmethod
    def disperse(identity: LocalIdentity, round: int, parent: bytes, payload: Blob) -> Dispersal:
        header = identity.signer.header(round, parent, len(payload), payload.digest)
        nodes = identity.signer.membership.quorums.nodes
        return Dispersal(header, payload, [BulkMessage(Proposal(header), payload)] * nodes)

    def repair(self) -> None:
        if not self._repairing and self.payload is None:
            self._repairing = True
            self._context.step.counted.append("repair")
            self._progress()

    def _on_echo(self, senders: Senders, header: Header) -> None:
        self._count_echo(senders, header)

    def _on_message(self, sender: int, message: FetchPayload | BulkMessage) -> None:
        match message:
            case FetchPayload():
                self._on_fetch(sender, message.whole)
            case BulkMessage(Proposal(header), body):
                self._on_proposal(sender, header, body)
            case BulkMessage(Repair(whole=whole), body):
                self._on_repair(sender, whole, body)
            case _:
                self._context.blame(sender, Fault.MALFORMED)

    def _progress(self) -> None:
        if not self._ready_sent and (claim := self._backed_by(self._quorums.quorum)):
            self._send_ready_once(claim.digest)
        if self._repairing and (claim := self._lacking()):
            self._ask(claim)

    def _on_proposal(self, sender: int, header: Header, payload: Blob) -> None:
        if not self._take_offer(sender, header):
            return
        if (header.digest, header.length) != (payload.digest, len(payload)):
            self._context.blame(sender, Fault.BAD_PAYLOAD)
            return
        bulk = BulkMessage(Proposal(header), payload)
        self.checking = True
        check = partial(self._context.config.check, payload)
        # The check reads the exponents and the buffers, and no mantissa.
        self._context.job(sender, len(payload) // 64, check, partial(self._on_checked, bulk))

    def _on_checked(self, bulk: BulkMessage, fault: Fault | None) -> None:
        self.checking = False
        if fault:
            self._context.blame(self._proposer, fault)
        else:
            self._context.keep(bulk)
            self._vouch(bulk)

    def _vouch(self, bulk: BulkMessage) -> None:
        assert isinstance(bulk.head, Proposal)
        self._held = self._payloads[bulk.body.digest] = bulk.body
        self._context.repeat(Echo(bulk.head.header))
        # After a restart, a peer that heard the earlier ECHO may ask before this is done.
        for peer, whole in sorted(self._answered):
            self._serve(peer, whole, bulk.body)

    # Serving a repair

    def _on_fetch(self, sender: int, whole: bool) -> None:
        if (sender, whole) not in self._answered:
            self._answered.add((sender, whole))
            if self._held:
                self._serve(sender, whole, self._held)

    def _serve(self, peer: int, whole: bool, held: Blob) -> None:
        if ready := held if whole else self._own_fragment:
            self._answer(peer, whole, ready)
        else:
            self._build(
                self._code.fragment(held, self._context.me),
                len(held),
                partial(self._answer, peer, whole),
            )

    def _answer(self, peer: int, whole: bool, body: Blob) -> None:
        if not whole:
            self._own_fragment = body
        self._context.answer(
            peer, BulkMessage(Repair(self._context.round, self._proposer, whole), body)
        )

    # Asking for a repair

    def _lacking(self) -> Claim | None:
        """The committed payload while it is missing. F + 1 echoes make its length certain."""
        if self.committed is None or self.payload is not None:
            return None
        return self._backed_by(self._quorums.one_honest, self.committed)

    def _ask(self, claim: Claim) -> None:
        holders = sorted(self._echoes.backers[claim])
        for holder in holders[: self._quorums.one_honest] if self._spoiled else holders:
            if (holder, self._spoiled) not in self._asked:
                self._asked.add((holder, self._spoiled))
                self._context.tell(
                    holder, FetchPayload(self._context.round, self._proposer, self._spoiled)
                )

    def _on_repair(self, sender: int, whole: bool, body: Blob) -> None:
        if (sender, whole) not in self._asked or (claim := self._lacking()) is None:
            return
        if whole and body.digest == claim.digest:
            self._payloads[claim.digest] = body
            audit = partial(self._forgers, body, dict(self._fragments))
            self._context.job(self._proposer, len(body), audit, self._on_audited)
        elif whole or len(body) != self._code.fragment_length(claim.length):
            self._context.blame(sender, Fault.BAD_FRAGMENT)
        elif not self._decoding:
            self._fragments.setdefault(sender, body)
            if len(self._fragments) == self._quorums.fragments:
                self._decoding = True
                pieces = self._code.decode(dict(self._fragments), claim.length)
                self._build(pieces, claim.length, self._on_decoded)

    def _on_decoded(self, payload: Blob) -> None:
        if payload.digest == self.committed:
            self._payloads[payload.digest] = payload
            self._fragments.clear()
        else:
            self._spoiled = True
            self._progress()

    def _forgers(self, payload: Blob, fragments: dict[int, Blob]) -> list[int]:
        return [
            holder
            for holder, fragment in fragments.items()
            if fragment.digest != digest_of(self._code.fragment(payload, holder))
        ]

    def _on_audited(self, forgers: list[int]) -> None:
        self._fragments.clear()
        for forger in forgers:
            self._context.blame(forger, Fault.BAD_FRAGMENT)

    def _build(self, pieces: Iterator[Bytes], cost: int, then: Callable[[Blob], None]) -> None:
        """The pieces are lazy, so the coding happens in the job."""
        work = partial(self._context.identity.make_blob, pieces)
        self._context.job(self._proposer, cost, work, then)
