"""The task's side of a round: load the agreed model, evaluate it, train, and propose."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isfinite
from time import monotonic

import numpy as np

from dflc_node.errors import DflcError, DiskError
from dflc_node.ledger.state import Snapshot
from dflc_node.network.waits import at_most
from dflc_node.node.hooks import Conduct, Insider
from dflc_node.node.rounds.deadlines import Waiting
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.rounds.stragglers import Pace
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.node.telemetry.round_log import RoundLog
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.own import own_traceback, summary
from dflc_node.tasks.task import Turn
from dflc_node.wire.blobs import Blob
from dflc_node.wire.messages import Proof

log = logging.getLogger(__name__)

MAX_FAILURES = 5  # rounds in a row


@dataclass
class _Attempt:
    """One round's training. The task's thread reads and writes it too."""

    snapshot: Snapshot
    began: float
    asked_at: float = 0.0  # when the task last asked whether its turn had expired
    encoding: float = 0.0  # seconds
    cut: bool = False
    abandoned: bool = False

    @property
    def round(self) -> int:
        return self.snapshot.state.round + 1


class Trainer:
    def __init__(
        self,
        node: Insider,
        runner: TaskRunner,
        conduct: Conduct,
        waiting: Waiting,
        rounds: RoundLog,
        metrics: Metrics,
        propose: Callable[[int, Blob], None],
    ) -> None:
        self._node = node
        self._runner = runner
        self._conduct = conduct
        self._waiting = waiting
        self._rounds = rounds
        self._metrics = metrics
        metrics.device.labels(runner.task.device).set(1)
        self._propose = propose
        self._layout = node.genesis.layout
        self._update = np.empty(self._layout.nbytes, np.uint8).data
        self._attempt: _Attempt | None = None
        self._renewed = asyncio.Event()
        self._failures = 0
        self._unmeasured = ""  # why evaluation last failed
        self._pace = Pace(waiting)
        self.proposed_at: float | None = None

    def begin(self, snapshot: Snapshot) -> None:
        """Turn to the round after this state."""
        self.abandon()
        me = self._node.member.signer.index
        self._pace.round_ended(missed=me not in dict(snapshot.state.subset))
        self._attempt = _Attempt(snapshot, self._waiting.began)
        self.proposed_at = None
        self._renewed.set()

    def abandon(self) -> None:
        """The round is decided, so what is under way can no longer count."""
        if self._attempt:
            self._attempt.abandoned = True

    def committed(self) -> None:
        """This node's proposal has reached a quorum."""
        # Time spent waiting for peers to connect is no part of a transfer.
        if self._attempt and self.proposed_at and self.proposed_at > self._waiting.last_join:
            self._pace.delivering = self._attempt.encoding + monotonic() - self.proposed_at

    async def run(self) -> None:
        try:
            while True:
                await self._renewed.wait()
                self._renewed.clear()
                assert self._attempt is not None
                await self._take_turn(self._attempt)
        finally:
            self.abandon()

    async def _take_turn(self, attempt: _Attempt) -> None:
        replica, payload = self._node.replica, None
        try:
            with self._rounds.evaluating(attempt.snapshot.state.round) as own:
                hurried = self._pace.too_slow_to_evaluate and replica.wants_proposal()
                evaluate = own is not None and not hurried
                measured = await self._runner.call(partial(self._load, attempt, evaluate=evaluate))
                if own is not None and measured is not None:
                    self._metrics.task = measured
                    own["metrics"] = {name: v for name, v in measured.items() if isfinite(v)}
            if attempt.abandoned or self._pace.too_late_to_train or not replica.wants_proposal():
                return
            payload = await self._runner.call(partial(self._train, attempt, replica.accusations()))
            self._failures = 0
        except DiskError:
            raise
        except Exception as error:
            self._on_failure(attempt, error)
        if payload is None:
            empty = self._node.payloads.trailer(self._pace.estimate_ms, replica.accusations())
            payload = self._node.member.make_blob([empty])
        if (early := self._waiting.propose_at - monotonic()) > 0 and not attempt.abandoned:
            await at_most(early, self._renewed.wait())
        if not attempt.abandoned:
            self.proposed_at = monotonic()
            self._propose(attempt.round, payload)

    def _on_failure(self, attempt: _Attempt, error: Exception) -> None:
        self._failures += 1
        self._metrics.training_failures.inc()
        cause = str(error) if isinstance(error, DflcError) else summary(error)
        first = self._failures == 1 and not isinstance(error, DflcError)
        log.error(
            "training for round %d failed, so this node proposes an empty update: %s%s",
            attempt.round,
            cause,
            f"\n{own_traceback(error)}" if first else "",
        )
        if self._failures >= MAX_FAILURES:
            raise DflcError(f"training failed in {MAX_FAILURES} rounds running: {cause}") from error

    # These run in the task's thread.

    def _load(self, attempt: _Attempt, *, evaluate: bool) -> dict[str, float] | None:
        self._runner.task.load(self._layout.named(attempt.snapshot.model))
        if not evaluate:
            return None
        started = monotonic()
        try:
            return as_metrics(self._runner.task.evaluate())
        except Exception as error:
            if (cause := summary(error)) != self._unmeasured:
                log.error("evaluating failed: %s\n%s", cause, own_traceback(error))
            self._unmeasured = cause
            return None
        finally:
            self._pace.evaluating = monotonic() - started

    def _train(self, attempt: _Attempt, proofs: tuple[Proof, ...]) -> Blob:
        started = attempt.asked_at = monotonic()
        update = self._layout.named(self._update)
        show = partial(self._conduct.examples, attempt.round)
        expired, entropy = partial(self._expired, attempt), self._runner.site.entropy(attempt.round)
        self._runner.task.train(Turn(attempt.round, expired, show, entropy), update)
        self._conduct.update(
            attempt.round, *map(self._layout.flat, (attempt.snapshot.model, self._update))
        )

        trained = monotonic()
        self._rounds.took(attempt.round, "train", trained - started)
        self._pace.trained(trained - attempt.began, cut=attempt.cut)

        payloads = self._node.payloads
        pieces = payloads.write(
            self._update, attempt.snapshot.model, self._pace.estimate_ms, proofs
        )
        payload = self._node.member.make_blob(pieces)
        if payloads.check(payload):
            raise DflcError("a buffer of the model holds NaN")
        attempt.encoding = monotonic() - trained
        return self._conduct.payload(attempt.snapshot.state, payload)

    def _expired(self, attempt: _Attempt) -> bool:
        now = monotonic()
        self._pace.stepping, attempt.asked_at = now - attempt.asked_at, now
        attempt.cut = attempt.cut or attempt.abandoned or now >= self._pace.deadline
        return attempt.cut
