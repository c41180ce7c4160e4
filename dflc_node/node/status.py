"""Where a home stands, read from its files. It works beside a running node."""

from typing import Any

from dflc_node.node.home import Home
from dflc_node.storage import disk
from dflc_node.storage.blobs import BlobStore
from dflc_node.storage.journal import Journal


def status(home: Home) -> dict[str, Any]:
    ledger, pid = home.ledger(), home.running()
    state = ledger.state(ledger.final)
    observing = Journal(home.path / disk.JOURNAL, BlobStore(home.path / disk.BLOBS)).observing()
    return {
        "node": home.index,
        "nodes": home.genesis.quorums.nodes,
        "task": home.genesis.start.task,
        "genesis": home.genesis.digest.hex(),
        "running": pid is not None,
        "pid": pid,
        "recovering": observing is None or observing > ledger.height,
        **state.summary(),
        "signers": [node for node, _ in ledger.certificate.signatures]
        if ledger.certificate
        else [],
    }
