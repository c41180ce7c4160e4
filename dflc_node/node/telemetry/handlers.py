"""What a running node tells those who ask over HTTP."""

import os
from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry

from dflc_node.errors import UsageError
from dflc_node.home.home import Home
from dflc_node.home.status import describe
from dflc_node.ledger.state import Snapshot
from dflc_node.node.rounds.remote import RemoteTask
from dflc_node.node.status import NodeStatus
from dflc_node.node.telemetry.http import Services


class Handlers:
    def __init__(
        self,
        home: Home,
        status: Callable[[], NodeStatus],
        snapshot: Callable[[int], Snapshot | None],
        registry: CollectorRegistry,
        task: RemoteTask | None,
    ) -> None:
        self._home = home
        self._status = status
        self._snapshot = snapshot
        self._registry = registry
        self._task = task

    def services(self) -> Services:
        decide = self._decide if self._task and self._task.decides else None
        return Services(self._registry, lambda: self._status().unready, self._describe, decide)

    def _describe(self) -> dict[str, Any]:
        now = self._status()
        found = describe(
            self._home,
            os.getpid(),
            now.final,
            now.certificate,
            recovering=now.recovering,
            frozen=now.frozen or now.starved,
            failing=now.failing,
            damage=now.damage,
        )
        return found | {"ready": not now.unready, "connected": sorted(now.connected)}

    def _decide(self) -> Callable[[bytes], dict[str, Any]]:
        """What answers a request from the model that is final now. That runs in a thread."""
        now, task = self._status(), self._task
        if now.damage or not (final := self._snapshot(now.final.round)):
            raise UsageError("this node has lost its model, and is fetching it; try again later")

        def answer(body: bytes) -> dict[str, Any]:
            assert task is not None
            found = task.decide(body, final.blobs[final.state.model])
            return found | {"round": final.state.round, "model": final.state.model.hex()}

        return answer
