"""rounds.jsonl: one line per final round. What a crash lost is made again from the ledger."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from dflc_node.ledger.state import State
from dflc_node.node.telemetry.metrics import Metrics
from dflc_node.storage.files import disk_errors
from dflc_node.storage.ledger import Ledger

_ENCODER = msgspec.json.Encoder()


class _Line(msgspec.Struct):
    round: int


class RoundLog:
    def __init__(self, path: Path, ledger: Ledger, metrics: Metrics) -> None:
        self._metrics = metrics
        self._path = path
        self.written = _keep_whole_lines(path)
        self._states = deque(ledger.states(self.written + 1, ledger.height))
        self._known = max(self.written, ledger.height)
        self._final = ledger.final
        self._seconds: dict[int, dict[str, float]] = {}
        self._own: dict[int, dict[str, Any]] = {}  # for the rounds that this process computed
        self._unevaluated = 0  # the newest round, until the task turns to it
        self._evaluating = 0
        self._changed = asyncio.Event()
        self._changed.set()
        self.progress = asyncio.Event()

    def took(self, round: int, phase: str, seconds: float) -> None:
        self._metrics.phases.labels(phase).observe(seconds)
        if round > self.written:
            self._seconds.setdefault(round, {})[phase] = float(f"{seconds:.4f}")

    def computed(self, round: int, consensus: float, aggregate: float) -> None:
        self.took(round, "consensus", consensus)
        self.took(round, "aggregate", aggregate)
        self._own[round] = {}
        self._unevaluated = round
        self._changed.set()

    def stored(self, states: Iterable[State]) -> None:
        for state in states:
            if state.round > self._known:
                self._states.append(state)
                self._known = state.round

    def finalised(self, round: int) -> None:
        self._final = max(self._final, round)
        for earlier, own in self._own.items():
            if earlier <= round:
                own.setdefault("time", time.time())
        self._changed.set()

    @contextmanager
    def evaluating(self, round: int) -> Iterator[dict[str, Any] | None]:
        """Holds back the round's line, and gives this node's own part of it, if it has one."""
        self._evaluating = round if round in self._own else 0
        self._unevaluated = 0
        try:
            yield self._own.get(round)
        finally:
            self._evaluating = 0
            self._changed.set()

    async def run(self) -> None:
        with disk_errors(self._path.parent):
            while True:
                await self._changed.wait()
                self._changed.clear()
                if lines := list(self._ready()):
                    self._append(lines)
                    self.written = lines[-1]["round"]
                    self.progress.set()

    def close(self) -> None:
        """Write what is final, without waiting for its evaluation."""
        self._unevaluated = self._evaluating = 0
        with disk_errors(self._path.parent):
            self._append(list(self._ready()))

    def _ready(self) -> Iterator[dict[str, Any]]:
        held = (self._unevaluated, self._evaluating)
        while self._states and (round := self._states[0].round) <= self._final:
            if round in held:
                return
            line, seconds = self._states.popleft().summary(), self._seconds.pop(round, {})
            if (own := self._own.pop(round, None)) is not None:
                phases = dict.fromkeys(("train", "consensus", "aggregate"), 0.0) | seconds
                line |= {"time": own.pop("time", time.time()), "seconds": phases, **own}
            yield line

    def _append(self, lines: list[dict[str, Any]]) -> None:
        """Not synced, so it does not wait for the disk."""
        with self._path.open("ab", 8192) as file:
            file.write(_ENCODER.encode_lines(lines))


def _keep_whole_lines(path: Path) -> int:
    """Cut off what follows the last line that is whole and in order, and return its round."""
    path.touch()
    count = size = 0
    with path.open("r+b") as file:
        for line in file:
            try:
                if msgspec.json.decode(line, type=_Line).round != count + 1 or line[-1:] != b"\n":
                    break
            except ValueError:
                break
            count, size = count + 1, size + len(line)
        file.truncate(size)
    return count
