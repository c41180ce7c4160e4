"""Where a home stands, read from its files. It works beside a running node."""

from typing import Any

from dflc_node.home.home import Home
from dflc_node.ledger.state import State
from dflc_node.storage import disk, journal
from dflc_node.wire.messages import Certificate


def status(home: Home) -> dict[str, Any]:
    ledger = home.ledger()
    observing = journal.observing(home.path / disk.JOURNAL)
    return describe(home, home.running(), ledger.state(ledger.final), ledger.certificate, observing)


def describe(
    home: Home, pid: int | None, final: State, proof: Certificate | None, observing: int | None
) -> dict[str, Any]:
    return {
        "node": home.index,
        "nodes": home.genesis.quorums.nodes,
        "task": home.genesis.start.task,
        "genesis": home.genesis.digest.hex(),
        "running": pid is not None,
        "pid": pid,
        "recovering": observing is None or observing > final.round,
        **final.summary(),
        "signers": [node for node, _ in proof.signatures] if proof else [],
    }
