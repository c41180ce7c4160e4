"""Waiting, in a real node, for the honest proposals of a round."""

import math
import time

from dflc_node.byzantine.insider import Insider
from dflc_node.wire.blobs import Blob

HANDSHAKE = 0  # the delay that colluders claim, to know each other. No honest update has it.
_POLL = 0.003  # seconds


def overhear(node: Insider, round: int) -> list[Blob]:
    """It blocks the training thread, and only reads what the event loop writes.

    Up to F - 1 others may be waiting too. Once the rest are heard, the grace is running.
    """
    quorums, me, started = (
        node.genesis.membership.quorums,
        node.identity.signer.index,
        time.monotonic(),
    )
    deadline = math.inf
    while True:
        live = node.replica.live.get(round)
        heard = {peer: blob for peer, blob in live.payloads().items() if peer != me} if live else {}
        honest = [b for b in heard.values() if node.payloads.read(b).trailer.delay != HANDSHAKE]
        peers, now = set(node.mesh.sessions) - node.replica.state.excluded, time.monotonic()
        if len(honest) >= quorums.quorum:
            deadline = min(deadline, now + node.genesis.settings.grace.floor / 4)
        if heard:  # an honest node may be down, and the round may need this one
            deadline = min(deadline, now + 1 + (now - started) + node.replica.state.delay / 1000)
        complete = len(heard) >= quorums.quorum - 1 and peers <= heard.keys()
        if complete or now > deadline or node.replica.state.round >= round:
            return honest
        time.sleep(_POLL)


def allies(node: Insider) -> set[int]:
    """This node, and those that have shown the handshake in a live round."""
    heard = (pair for live in list(node.replica.live.values()) for pair in live.payloads().items())
    known = {peer for peer, blob in heard if node.payloads.read(blob).trailer.delay == HANDSHAKE}
    return known | {node.identity.signer.index}
