"""Coded broadcast (AVID, as in HoneyBadgerBFT): the baseline that codes every payload.

The header's digest is the root of a Merkle tree over the N fragments. Each node is sent its own
fragment, stores it, and echoes it to all. After Q echoes a node decodes, encodes again and compares
roots, so READY says that the fragments are a codeword: any k of them give the same valid payload.
Every honest echo reaches everyone, so repair is only the resending that follows a reconnect.
"""

from collections.abc import Sequence
from functools import partial

from dflc_node.consensus.broadcast import Broadcast, Claim, Dispersal
from dflc_node.consensus.context import Context, LocalIdentity
from dflc_node.consensus.erasure import ErasureCode
from dflc_node.consensus.merkle import MerkleTree, root_from
from dflc_node.consensus.tally import Senders
from dflc_node.wire.blobs import Blob, digest_of
from dflc_node.wire.faults import Fault
from dflc_node.wire.messages import BulkMessage, FetchPayload, Header, Shard
from dflc_node.wire.signing import Signer


def sign_fragments(
    signer: Signer, round: int, parent: bytes, payload: Blob, fragments: Sequence[Blob]
) -> Dispersal:
    tree = MerkleTree([fragment.digest for fragment in fragments], len(payload))
    header = signer.header(round, parent, len(payload), tree.root)
    bulks = [BulkMessage(Shard(header, i, tree.path(i)), body) for i, body in enumerate(fragments)]
    return Dispersal(header, payload, bulks)


class CodedBroadcast(Broadcast):
    def __init__(self, context: Context, proposer: int) -> None:
        super().__init__(context, proposer)
        self._fragments: dict[int, Blob] = {}
        self._decoding = False

    @staticmethod
    def disperse(identity: LocalIdentity, round: int, parent: bytes, payload: Blob) -> Dispersal:
        quorums = identity.signer.membership.quorums
        code = ErasureCode(quorums)
        fragments = [identity.make_blob(code.fragment(payload, i)) for i in range(quorums.nodes)]
        return sign_fragments(identity.signer, round, parent, payload, fragments)

    def repair(self) -> None:
        """Nothing to ask for: k honest echoes are on their way."""

    def _on_echo(self, senders: Senders, header: Header) -> None:
        """Here an ECHO comes with its fragment, or not at all."""
        self._context.blame_all(senders, Fault.MALFORMED)

    def _on_message(self, sender: int, message: FetchPayload | BulkMessage) -> None:
        match message:
            case BulkMessage(Shard() as shard, body) if shard.index in (sender, self._context.me):
                if not self._proves(shard, body):
                    self._context.blame(sender, Fault.BAD_FRAGMENT)
                elif shard.index == sender:
                    if self._count_echo({sender}, shard.header) and not self._decoding:
                        self._fragments[sender] = body
                elif self._take_offer(sender, shard.header):
                    self._context.keep(message)
                    self._vouch(message)
            case _:
                self._context.blame(sender, Fault.MALFORMED)

    def _proves(self, shard: Shard, body: Blob) -> bool:
        header = shard.header
        return len(body) == self._code.fragment_length(header.length) and (
            header.digest == root_from(body.digest, shard.index, shard.path, header.length)
        )

    def _vouch(self, bulk: BulkMessage) -> None:
        self._context.repeat(bulk)

    def _progress(self) -> None:
        if self._decoding:
            return
        if self.committed is None:
            claim = self._backed_by(self._quorums.quorum)
        else:
            claim = self._backed_by(self._quorums.fragments, self.committed)
        if claim is None:
            return
        self._decoding = True
        # The lowest fragments are the payload's own bytes, and cost nothing to decode.
        chosen = sorted(self._echoes.backers[claim])[: self._quorums.fragments]
        fragments = {index: self._fragments[index] for index in chosen}
        self._fragments.clear()
        if claim.digest in self._payloads:  # this node's own
            self._send_ready_once(claim.digest)
        else:
            work = partial(self._decode, fragments, claim, checked=self.committed is not None)
            self._context.job(self._proposer, claim.length, work, partial(self._on_decoded, claim))

    def _decode(self, fragments: dict[int, Blob], claim: Claim, *, checked: bool) -> Blob | Fault:
        payload = self._context.identity.make_blob(self._code.decode(fragments, claim.length))
        if checked:  # by the honest node whose READY began the commit
            return payload
        leaves = [digest_of(self._code.fragment(payload, i)) for i in range(self._quorums.nodes)]
        if MerkleTree(leaves, claim.length).root != claim.digest:
            return Fault.BAD_FRAGMENT
        return self._context.config.check(payload) or payload

    def _on_decoded(self, claim: Claim, result: Blob | Fault) -> None:
        if isinstance(result, Fault):
            self._context.blame(self._proposer, result)
        else:
            self._payloads[claim.digest] = result
            self._send_ready_once(claim.digest)
