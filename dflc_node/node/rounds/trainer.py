"""The task's side of a round: load the agreed model, evaluate it, witness, and train."""

import asyncio
import logging
import math
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

from dflc_node.aggregation.reports import Report
from dflc_node.consensus.step import Decided
from dflc_node.errors import DflcError
from dflc_node.ledger.genesis import Genesis
from dflc_node.ledger.state import Snapshot
from dflc_node.ledger.transition import Transition
from dflc_node.network.waits import at_most
from dflc_node.node.driver.driver import Driver
from dflc_node.node.events import (
    Advanced,
    Delivered,
    Evaluated,
    Events,
    Settled,
    TaskReady,
    Trained,
    TrainingFailed,
)
from dflc_node.node.hooks import FaultHooks
from dflc_node.node.progress import MAX_FAILURES
from dflc_node.node.rounds.deadlines import Deadlines
from dflc_node.node.rounds.offers import Offers
from dflc_node.node.rounds.proposal import Outcome, Proposer, make_proposal
from dflc_node.node.rounds.publishing import Publisher
from dflc_node.node.rounds.runner import TaskRunner
from dflc_node.node.rounds.stalls import Pace
from dflc_node.node.rounds.stragglers import StragglerPolicy
from dflc_node.node.rounds.witness import Witness
from dflc_node.tasks.own import TaskError
from dflc_node.tasks.process.group import TaskLostError
from dflc_node.wire.blobs import Blob, MakeBlob
from dflc_node.wire.messages import Proof

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 1.0  # seconds between rounds in which nobody has an update
_LOOK = 1.0  # seconds between looks at whether an idle task is still alive
_PARTING = 10.0  # seconds, beyond two agreed delays, for old work to end after the last round


@dataclass
class _Attempt:
    """One round's training. The task's thread reads and writes it too."""

    snapshot: Snapshot
    began: float  # when the task could have started on it
    evaluate: bool  # the model that it starts from
    training: float = 0.0  # seconds
    measured: dict[str, float] = field(default_factory=dict)  # by the training
    shared: tuple[float | None, ...] = ()  # of the model that it starts from
    abandoned: bool = False  # its round is decided, so its update can only count late

    @property
    def round(self) -> int:
        return self.snapshot.state.round + 1


class Trainer:
    def __init__(
        self,
        genesis: Genesis,
        me: int,
        driver: Driver,
        offers: Offers,
        runner: TaskRunner,
        hooks: FaultHooks,
        deadlines: Deadlines,
        events: Events,
        make_blob: MakeBlob,
    ) -> None:
        self._me = me
        self._replica = driver.replica
        self._runner = runner
        self._hooks = hooks
        self._deadlines = deadlines
        self._publish = events.publish
        transition = Transition(genesis, make_blob)
        self._payloads, self._staleness = transition.payloads, genesis.settings.staleness
        self._offers = offers
        self._sharing = Publisher(genesis.settings.share or (), runner.task.public)
        self._witness = Witness(transition, runner.site, runner.local, runner.task, runner.update)
        self._idle_pause = min(genesis.settings.grace.floor, _LONGEST_PAUSE)
        self._attempt: _Attempt | None = None  # the newest
        self._working: _Attempt | None = None  # the one that the task is on
        self._finishing = False
        self._renewed, self._measured = asyncio.Event(), asyncio.Event()
        self._measured.set()
        self._failures = 0
        self._unmeasured = ""  # why evaluation last failed
        self._stragglers = StragglerPolicy(deadlines)
        self._proposer = Proposer(
            self._payloads, make_blob, hooks, runner.update, lambda: self._stragglers.estimate_ms
        )
        self._encoding = 0.0  # seconds, for the last update
        self._delivered_at = math.inf  # in this round
        self._earned = 0.0  # seconds of training and waiting, since the witness was last paid
        if runner.remote:
            runner.remote.stalls.pace = self._pace
        events.on(Settled, lambda _: self._set_deadline())
        events.on(Advanced, self._begin)
        events.on(Decided, self._on_decided)
        events.on(Delivered, self._on_delivered)

    async def run(self) -> None:
        self._publish(TaskReady(self._runner.device, self._runner.task.public))
        try:
            while True:
                await self._next_attempt()
                assert self._attempt is not None
                self._working = self._attempt
                await self._take_turn(self._attempt)
                self._working = None
                self._attempt.began = max(self._attempt.began, monotonic())
        finally:
            self._abandon()

    async def evaluated(self) -> None:
        """Wait until the last model has been measured, unless the task is stuck in older work."""
        self._finishing = True
        await at_most(_PARTING + 2 * self._pace().delay, self._measured.wait())
        if self._working is self._attempt:  # a hang here ends as any other does
            await self._measured.wait()
        elif not self._measured.is_set():
            log.warning("the task is still busy, so the last model is left without an evaluation")

    async def _next_attempt(self) -> None:
        """Meanwhile, start a lost task again, so that it is ready and can answer /v1/decide."""
        remote = self._runner.remote
        while remote and not self._renewed.is_set():
            await at_most(_LOOK, self._renewed.wait())
            if remote.is_down and not (self._renewed.is_set() or self._finishing):
                try:
                    await self._runner.call(remote.start)
                except TaskError as error:
                    self._on_failure(error, "the task failed between rounds")
        await self._renewed.wait()
        self._renewed.clear()

    def _pace(self) -> Pace:
        """The task's thread calls this too."""
        newest, working = self._attempt, self._working
        delay = newest.snapshot.state.delay / 1000 if newest else 0
        age = newest.round - working.round if newest and working else 0
        return Pace(delay, overtaken=self._finishing or age > self._staleness)

    def _set_deadline(self) -> None:
        if attempt := self._working:
            deadline = -math.inf if attempt.abandoned else self._stragglers.deadline
            self._runner.clock.set_deadline(deadline)

    def _begin(self, event: Advanced) -> None:
        """Turn to the round after this state."""
        self._abandon()
        if self._attempt and self._renewed.is_set():  # the task never got to that model
            self._publish(Evaluated(self._attempt.round - 1, None))
        state, computed = event.snapshot.state, event.cause == "computed"
        self._stragglers.round_ended(missed=self._me not in dict(state.subset))
        self._attempt = _Attempt(event.snapshot, event.since, evaluate=computed)
        self._earned += max(event.since - self._delivered_at, 0)
        self._delivered_at = math.inf
        self._renewed.set()
        if computed:
            self._measured.clear()

    def _on_decided(self, event: Decided) -> None:
        if self._attempt and event.round == self._attempt.round:
            self._abandon()

    def _abandon(self) -> None:
        """The round is decided, so a task that asks is told to stop."""
        if self._attempt:
            self._attempt.abandoned = True
            self._set_deadline()

    def _on_delivered(self, event: Delivered) -> None:
        self._delivered_at = now = monotonic()
        # Time spent waiting for peers to connect is no part of a transfer.
        if event.sent_at > self._deadlines.last_join:
            self._stragglers.delivering = self._encoding + now - event.sent_at

    async def _take_turn(self, attempt: _Attempt) -> None:
        offers, in_time = self._offers, self._stragglers.can_finish
        if offers.missed or (offers.unsent and not in_time(monotonic())):
            await offers.send_kept()
        failure = await self._load_and_evaluate(attempt)
        if not self._will_train(attempt):
            if failure:
                self._on_failure(failure, "the task failed between rounds")
            return
        self._set_deadline()
        offers.training = attempt.round, monotonic()
        work = partial(self._make_proposal, attempt, self._replica.accusations(), failure)
        payload, failure, self._encoding = await self._runner.call(work)
        offers.training = None
        if failure:
            what = (
                f"training for round {attempt.round} failed, so this node proposes an empty update"
            )
            self._on_failure(failure, what)
        else:
            self._failures, self._earned = 0, self._earned + attempt.training
            self._publish(
                Trained((self._attempt or attempt).round, attempt.training, attempt.measured)
            )
        early = self._propose_at(attempt, payload) - monotonic()
        if early > 0 and not attempt.abandoned:
            await at_most(early, self._renewed.wait())
        offers.finished(attempt.snapshot, payload)

    def _will_train(self, attempt: _Attempt) -> bool:
        """A node that has sent a late update trains on only if it would always be late.

        Any other waits for the next round, to be in step with the rest again.
        """
        if attempt.abandoned or not self._replica.wants_proposal():
            return False
        if not self._offers.open:
            return not self._stragglers.can_finish(self._deadlines.began)
        return not self._stragglers.too_late_to_train or self._me in self._replica.awaited()

    def _propose_at(self, attempt: _Attempt, payload: Blob) -> float:
        """Rounds in which nobody has anything to send would otherwise fill the ledger at speed."""
        parent = attempt.snapshot.state
        idle = parent.round and not any(parent.weights) and not self._payloads.holds_update(payload)
        return max(self._deadlines.propose_at, attempt.began + self._idle_pause if idle else 0)

    async def _load_and_evaluate(self, attempt: _Attempt) -> TaskError | None:
        hurried = self._stragglers.too_slow_to_evaluate and self._replica.wants_proposal()
        measured, evaluate = None, attempt.evaluate and not hurried
        try:
            measured = await self._runner.call(partial(self._load, attempt, evaluate=evaluate))
            attempt.shared = self._sharing.figures(measured)
        except TaskError as error:
            return error
        finally:
            self._publish(Evaluated(attempt.round - 1, measured))
            if attempt is self._attempt or not (self._attempt and self._attempt.evaluate):
                self._measured.set()
        return None

    def _on_failure(self, error: TaskError, what: str) -> None:
        self._failures += 1
        attempt = self._working or self._attempt
        self._publish(TrainingFailed(attempt.round if attempt else 0, str(error)))
        first = self._failures == 1 and error.traceback
        log.error("%s: %s%s", what, error, f"\n{error.traceback}" if first else "")
        if self._failures >= MAX_FAILURES:
            raise DflcError(f"training failed in {MAX_FAILURES} rounds running: {error}")

    # These run in the task's thread.

    def _load(self, attempt: _Attempt, *, evaluate: bool) -> dict[str, float] | None:
        snapshot = attempt.snapshot
        self._runner.task.load(snapshot.blobs[snapshot.state.model])
        if not evaluate:
            return None
        started = monotonic()
        try:
            return self._runner.task.evaluate(snapshot.state.round)
        except TaskLostError:
            raise
        except TaskError as error:
            if str(error) != self._unmeasured:
                log.error("evaluating failed: %s", error.in_full())
            self._unmeasured = str(error)
            return None
        finally:
            self._stragglers.evaluating = monotonic() - started

    def _make_proposal(
        self, attempt: _Attempt, proofs: tuple[Proof, ...], failed_to_load: TaskError | None
    ) -> Outcome:
        snapshot, report, lost = attempt.snapshot, Report(), failed_to_load
        self._hooks.lend(lambda: [self._runner.task], self._runner.update, snapshot.model)
        if self._offers.open and not lost:
            earned, self._earned = self._earned, 0.0
            try:
                report = self._witness.report(snapshot, earned)
            except TaskError as error:
                lost = error

        def train() -> None:
            if lost:
                raise lost
            clock, started = self._runner.clock, monotonic()
            clock.reset()
            taints = self._hooks.taints(attempt.round)
            attempt.measured = self._runner.task.train(attempt.round, taints)
            trained = monotonic()
            attempt.training, self._stragglers.stepping = trained - started, clock.step
            self._stragglers.trained(trained - attempt.began, cut=clock.cut)

        return make_proposal(
            self._proposer, snapshot.state, snapshot.model, proofs, report, train, attempt.shared
        )
