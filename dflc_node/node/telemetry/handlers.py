"""What a running node tells those who ask over HTTP."""

import os
from typing import Any

from dflc_node.home.home import Home
from dflc_node.home.status import describe
from dflc_node.ledger.state import Snapshot
from dflc_node.node.hooks import Insider
from dflc_node.node.telemetry.http import Services
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.tasks.task import Task


class Front:
    def __init__(
        self, home: Home, node: Insider, metrics: Metrics, task: Task, final: Snapshot
    ) -> None:
        self._home = home
        self._node = node
        self._metrics = metrics
        self._task = task
        self.final = final
        self.certificate = node.replica.finality.final

    def services(self) -> Services:
        decide = self._decide if self._task.decide else None
        return Services(self._metrics.registry, self._unready, self._status, decide)

    def _unready(self) -> str | None:
        """A node is ready when the cluster can count on its vote."""
        replica, needed = self._node.replica, self._node.genesis.quorums.quorum
        if (connected := len(self._node.mesh.sessions) + 1) < needed:
            return f"{connected} nodes are connected, and a round needs {needed}"
        if replica.observing is None or replica.observing > replica.state.round:
            return "it is recovering, and does not vote yet"
        if replica.finality.certified_round > replica.state.round + 2:
            return f"it is catching up to round {replica.finality.certified_round}"
        return None

    def _status(self) -> dict[str, Any]:
        replica = self._node.replica
        found = describe(
            self._home, os.getpid(), self.final.state, self.certificate, replica.observing
        )
        return found | {"ready": not self._unready(), "connected": sorted(self._node.mesh.sessions)}

    def _decide(self, body: bytes) -> dict[str, Any]:
        assert self._task.decide is not None
        final = self.final  # read once, as the event loop replaces it
        weights = self._node.genesis.layout.named(final.model)
        answer = self._task.decide(body, final.state.model, weights)
        return answer | {"round": final.state.round, "model": final.state.model.hex()}
