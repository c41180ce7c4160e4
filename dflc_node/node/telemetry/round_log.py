"""Writing rounds.jsonl: one line per final round, once that round's model has been evaluated."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from math import isfinite

from dflc_node.home import round_file
from dflc_node.home.home import ROUNDS, Home
from dflc_node.home.round_file import Line
from dflc_node.node.driver.executor import Executor, Work
from dflc_node.node.events import Advanced, Evaluated, Events, Final, Recorded, Stored, Trained
from dflc_node.node.telemetry.phases import PHASES, on_phase
from dflc_node.storage.files import disk_errors
from dflc_node.storage.ledger import Ledger


class RoundLog:
    def __init__(
        self, home: Home, ledger: Ledger, known_final: int, executor: Executor, events: Events
    ) -> None:
        """The file is left alone until the ledger holds `known_final`, as it may have lost that."""
        self._home = home
        self._path, self._ids = home.path / ROUNDS, home.genesis.membership.ids
        self._ledger = ledger
        self._executor = executor
        self._first = known_final  # lines up to this are made, or mended, from the ledger
        self._final = ledger.final
        self._states = deque(ledger.states(known_final + 1, ledger.height))
        self._known = max(known_final, ledger.height)
        self._seconds: dict[int, dict[str, float]] = {}
        self._trained: dict[int, dict[str, float]] = {}
        self._publish = events.publish
        self._own: dict[int, Line] = {}  # for the rounds that this process computed
        self._unevaluated: set[int] = set()
        if ledger.final >= known_final:
            self._mend()
        on_phase(events, self._took)
        events.on(Advanced, self._on_advanced)
        events.on(Evaluated, self._on_evaluated)
        events.on(Trained, self._on_trained)
        events.on(Stored, self._on_stored)
        events.on(Final, self._on_final)

    async def flushed(self) -> None:
        await self._executor.result(Work("log", bool, 0, touches_disk=True))

    def close(self) -> None:
        """Write what is final, without waiting for its evaluation. The executor has stopped."""
        self._unevaluated.clear()
        if (final := self._ledger.final) > self._final >= self._first:  # by the very last commit
            self._states += self._ledger.states(self._known + 1, final)
            self._final = final
        if lines := list(self._ready()):
            self._append(lines)

    def _took(self, round: int, phase: str, seconds: float) -> None:
        if round > self._final or round in self._unevaluated:
            self._seconds.setdefault(round, {})[phase] = float(f"{seconds:.4f}")

    def _on_advanced(self, event: Advanced) -> None:
        if event.cause == "computed" and (round := event.snapshot.state.round) > self._first:
            self._own[round] = {}
            self._unevaluated.add(round)

    def _on_evaluated(self, event: Evaluated) -> None:
        self._unevaluated.discard(event.round)
        if event.metrics is not None and event.round in self._own:
            self._own[event.round]["metrics"] = _finite(event.metrics)
        self._write()

    def _on_trained(self, event: Trained) -> None:
        if event.metrics and (event.round > self._final or event.round in self._unevaluated):
            self._trained[event.round] = _finite(event.metrics)

    def _on_stored(self, event: Stored) -> None:
        self._states += (state for state in event.states if state.round > self._known)
        self._known = max(self._known, event.states[-1].round)

    def _on_final(self, event: Final) -> None:
        if self._final < self._first <= event.state.round:
            self._submit(self._mend)
        self._final = max(self._final, event.state.round)
        for round, own in self._own.items():
            if round <= self._final:
                own.setdefault("time", time.time())
        self._write()

    def _write(self) -> None:
        if lines := list(self._ready()):
            self._submit(partial(self._append, lines))

    def _submit(self, write: Callable[[], None]) -> None:
        self._executor.submit(Work("log", write, 0, touches_disk=True), bool)

    def _ready(self) -> Iterator[Line]:
        while self._states and (round := self._states[0].round) <= self._final:
            if round in self._unevaluated:
                return
            line, seconds = self._states.popleft().summary(self._ids), self._seconds.pop(round, {})
            if (own := self._own.pop(round, None)) is not None:
                phases = dict.fromkeys(PHASES, 0.0) | seconds
                line |= {"time": own.pop("time", time.time()), "seconds": phases, **own}
            if trained := self._trained.pop(round, None):
                line["train_metrics"] = trained
            self._publish(Recorded(line))
            yield line

    def _mend(self) -> None:
        since_upgrade = self._ledger.states(self._ledger.first.round + 1, self._first)
        with disk_errors(self._path.parent):
            states = chain(self._home.earlier_states(), since_upgrade)
            round_file.mend(self._path, states, self._ids)

    def _append(self, lines: list[Line]) -> None:
        """Not synced, so it does not wait for the disk."""
        with disk_errors(self._path.parent), self._path.open("ab", 8192) as file:
            file.write(round_file.encode_lines(lines))


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isfinite(value)}
