"""How far a node has come, and whether that amounts to success."""

from functools import partial
from pathlib import Path
from time import monotonic

from msgspec.structs import replace

from dflc_node.home.health import Health
from dflc_node.ledger.progress import idle_rounds, why_idle
from dflc_node.node.driver.executor import Scheduler, Work
from dflc_node.node.events import Events, Final, Trained, TrainingFailed
from dflc_node.storage.files import disk_errors
from dflc_node.storage.ledger import Ledger

MAX_FAILURES = 5  # rounds in a row, of failed training or with a model that does not move


class Progress:
    def __init__(
        self, home: Path, me: int, ledger: Ledger, scheduler: Scheduler, events: Events
    ) -> None:
        self._home = home
        self._me = me
        self._ledger = ledger
        self._scheduler = scheduler
        self.final, self.certificate = ledger.state(ledger.final), ledger.certificate
        self.final_at = monotonic()
        self.idle = idle_rounds(ledger.states, self.final)  # rounds since the model last moved
        self._first_round = ledger.final  # of this run
        self.health = Health.read(home)
        events.on(Final, self._on_final)
        events.on(Trained, self._on_trained)
        events.on(TrainingFailed, self._on_failure)

    @property
    def frozen(self) -> str | None:
        return why_idle(self.final, self.idle) if self.idle else None

    def failure(self) -> str | None:
        """Why reaching the last round is no success."""
        failures = self.health.failures
        if failures >= MAX_FAILURES or (failures and not self._has_ever_counted()):
            return self.health.failing
        nothing_trained = self.idle >= self.final.round - self._first_round
        return self.frozen if nothing_trained or self.idle >= MAX_FAILURES else None

    def note(self, **changes: object) -> None:
        """Change what health.json says."""
        if (health := replace(self.health, **changes)) != self.health:
            self.health = health
            self._scheduler.submit(Work("log", partial(self._write, health), 0, True), bool)

    def _write(self, health: Health) -> None:
        with disk_errors(self._home):
            health.write(self._home)

    def _on_trained(self, _: Trained) -> None:
        if self.health.failures:
            self.note(failures=0, cause="")

    def _on_failure(self, event: TrainingFailed) -> None:
        self.note(failures=self.health.failures + 1, cause=event.cause)

    def _on_final(self, event: Final) -> None:
        before, (self.final, self.certificate) = self.final, event
        self.final_at = monotonic()
        if self.final.model == before.model:
            self.idle += self.final.round - before.round
        elif self.final.round == before.round + 1:
            self.idle = 0
        else:
            self.idle = idle_rounds(self._ledger.states, self.final)

    def _has_ever_counted(self) -> bool:
        return any(state.weights[self._me] for state in self._ledger.states(1, self.final.round))
