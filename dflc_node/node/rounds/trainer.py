"""The task's side of a round: load the agreed model, evaluate it, train, and propose."""

import asyncio
import logging
from dataclasses import dataclass
from functools import partial
from time import monotonic

import numpy as np

from dflc_node.consensus.step import Committed, Decided
from dflc_node.errors import DflcError, DiskError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.payload import Payloads
from dflc_node.ledger.state import Snapshot
from dflc_node.network.waits import at_most
from dflc_node.node.driver.driver import Driver
from dflc_node.node.events import Advanced, Evaluated, Events, TaskReady, Trained, TrainingFailed
from dflc_node.node.hooks import FaultHooks
from dflc_node.node.progress import MAX_FAILURES
from dflc_node.node.rounds.deadlines import Deadlines
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.rounds.stragglers import StragglerPolicy
from dflc_node.tasks.measuring import as_metrics
from dflc_node.tasks.own import own_traceback, summary
from dflc_node.tasks.task import Turn
from dflc_node.wire.blobs import Blob, MakeBlob
from dflc_node.wire.messages import Proof

log = logging.getLogger(__name__)


@dataclass
class _Attempt:
    """One round's training. The task's thread reads and writes it too."""

    snapshot: Snapshot
    began: float
    evaluate: bool  # the model that it starts from
    training: float = 0.0  # seconds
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
        genesis: Genesis,
        me: int,
        driver: Driver,
        runner: TaskRunner,
        hooks: FaultHooks,
        deadlines: Deadlines,
        events: Events,
        make_blob: MakeBlob,
    ) -> None:
        self._me = me
        self._driver, self._replica = driver, driver.replica
        self._runner = runner
        self._hooks = hooks
        self._deadlines = deadlines
        self._publish = events.publish
        self._make_blob = make_blob
        self._layout, self._payloads = genesis.layout, Payloads(genesis)
        self._idle_pause = genesis.settings.grace.floor
        self._update = np.empty(self._layout.nbytes, np.uint8).data
        self._attempt: _Attempt | None = None
        self._renewed, self._measured = asyncio.Event(), asyncio.Event()
        self._measured.set()
        self._failures = 0
        self._unmeasured = ""  # why evaluation last failed
        self._stragglers = StragglerPolicy(deadlines)
        self._proposed_at: float | None = None
        events.on(Advanced, self._begin)
        events.on(Decided, self._on_decided)
        events.on(Committed, self._on_committed)

    async def run(self) -> None:
        self._publish(TaskReady(self._runner.task.device))
        try:
            while True:
                await self._renewed.wait()
                self._renewed.clear()
                assert self._attempt is not None
                await self._take_turn(self._attempt)
        finally:
            self._abandon()

    async def evaluated(self) -> None:
        """Wait until the newest model has been measured, if it is going to be."""
        await self._measured.wait()

    def _begin(self, event: Advanced) -> None:
        """Turn to the round after this state."""
        self._abandon()
        if self._attempt and self._renewed.is_set():  # the task never got to that model
            self._publish(Evaluated(self._attempt.round - 1, None))
        state, computed = event.snapshot.state, event.cause == "computed"
        self._stragglers.round_ended(missed=self._me not in dict(state.subset))
        self._attempt = _Attempt(event.snapshot, event.since, evaluate=computed)
        self._proposed_at = None
        self._renewed.set()
        if computed:
            self._measured.clear()

    def _on_decided(self, event: Decided) -> None:
        if self._attempt and event.round == self._attempt.round:
            self._abandon()

    def _abandon(self) -> None:
        """The round is decided, so what is under way can no longer count."""
        if self._attempt:
            self._attempt.abandoned = True

    def _on_committed(self, event: Committed) -> None:
        """This node's proposal has reached a quorum."""
        attempt, proposed_at = self._attempt, self._proposed_at or 0
        # Time spent waiting for peers to connect is no part of a transfer.
        if attempt and event.round == attempt.round and proposed_at > self._deadlines.last_join:
            self._stragglers.delivering = attempt.encoding + monotonic() - proposed_at

    async def _take_turn(self, attempt: _Attempt) -> None:
        replica, payload = self._replica, None
        try:
            await self._load_and_evaluate(attempt)
            sits_out = self._stragglers.too_late_to_train and self._me not in replica.awaited()
            if attempt.abandoned or sits_out or not replica.wants_proposal():
                return
            payload = await self._runner.call(partial(self._train, attempt, replica.accusations()))
            self._failures = 0
            self._publish(Trained(attempt.round, attempt.training))
        except DiskError:
            raise
        except Exception as error:
            self._on_failure(attempt, error)
        if payload is None:
            empty = self._payloads.trailer(self._stragglers.estimate_ms, replica.accusations())
            payload = self._make_blob([empty])
        if (
            early := self._propose_at(attempt, payload) - monotonic()
        ) > 0 and not attempt.abandoned:
            await at_most(early, self._renewed.wait())
        if not attempt.abandoned:
            self._proposed_at = monotonic()
            self._driver.propose(attempt.round, payload)

    def _propose_at(self, attempt: _Attempt, payload: Blob) -> float:
        """Rounds in which nobody has anything to send would otherwise fill the ledger at speed."""
        parent = attempt.snapshot.state
        idle = parent.round and not any(parent.weights) and not self._payloads.holds_update(payload)
        return max(self._deadlines.propose_at, attempt.began + self._idle_pause if idle else 0)

    async def _load_and_evaluate(self, attempt: _Attempt) -> None:
        hurried = self._stragglers.too_slow_to_evaluate and self._replica.wants_proposal()
        measured, evaluate = None, attempt.evaluate and not hurried
        try:
            measured = await self._runner.call(partial(self._load, attempt, evaluate=evaluate))
        finally:
            self._publish(Evaluated(attempt.round - 1, measured))
            if attempt is self._attempt or not (self._attempt and self._attempt.evaluate):
                self._measured.set()

    def _on_failure(self, attempt: _Attempt, error: Exception) -> None:
        self._failures += 1
        cause = str(error) if isinstance(error, DflcError) else summary(error)
        self._publish(TrainingFailed(attempt.round, cause))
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
            self._stragglers.evaluating = monotonic() - started

    def _train(self, attempt: _Attempt, proofs: tuple[Proof, ...]) -> Blob:
        started = attempt.asked_at = monotonic()
        update = self._layout.named(self._update)
        show = partial(self._hooks.examples, attempt.round)
        expired, entropy = partial(self._expired, attempt), self._runner.site.entropy(attempt.round)
        self._runner.task.train(Turn(attempt.round, expired, show, entropy), update)
        self._hooks.update(
            attempt.round, *map(self._layout.flat, (attempt.snapshot.model, self._update))
        )

        trained = monotonic()
        attempt.training = trained - started
        self._stragglers.trained(trained - attempt.began, cut=attempt.cut)

        payloads = self._payloads
        pieces = payloads.write(
            self._update, attempt.snapshot.model, self._stragglers.estimate_ms, proofs
        )
        payload = self._make_blob(pieces)
        if payloads.check(payload):
            raise DflcError("a buffer of the model holds NaN")
        attempt.encoding = monotonic() - trained
        return self._hooks.payload(attempt.snapshot.state, payload)

    def _expired(self, attempt: _Attempt) -> bool:
        now = monotonic()
        self._stragglers.stepping, attempt.asked_at = now - attempt.asked_at, now
        attempt.cut = attempt.cut or attempt.abandoned or now >= self._stragglers.deadline
        return attempt.cut
