"""The lines of rounds.jsonl as typed records, and following that file while a node writes it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from msgspec import json


@dataclass(frozen=True, slots=True)
class Federated:
    """A metric that the sites have shared, of the model of `round`."""

    round: int
    mean: float
    median: float | None
    sites: list[float | None]


@dataclass(frozen=True, slots=True)
class Best:
    round: int
    value: float


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """One final round. `weights`, `trust` and `reasons` are indexed by node.

    The last four fields are one node's own. They are empty for a round that it caught up on.
    """

    round: int
    state: str
    model: str
    subset: list[int]
    weights: list[float]
    trust: list[float]
    excluded: list[int]
    reasons: list[list[str]] = field(default_factory=list)
    guests: dict[int, float] = field(default_factory=dict)  # how much of its last update counted
    federation: dict[str, Federated] = field(default_factory=dict)
    best: Best | None = None
    time: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    train_metrics: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nodes = range(len(self.trust))
        lengths = {len(self.weights), *(len(each.sites) for each in self.federation.values())}
        if lengths != {len(nodes)} or {*self.subset, *self.excluded, *self.guests} - {*nodes}:
            raise ValueError("its lists are for different numbers of nodes")

    @property
    def included(self) -> list[int]:
        """The subset, without a node that this very round excluded: its update did not count."""
        return [node for node in self.subset if node not in self.excluded]


def fullest(records: Iterable[Record]) -> Record:
    """Among several nodes' records of one round, the first that has metrics, or else timings."""
    return max(records, key=lambda record: (bool(record.metrics), bool(record.seconds)))


_DECODER = json.Decoder(Record)


class Tail:
    """The records that a file gains. When the node mends it, by replacing it, they start over."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None  # held open, so that no new file can take its inode

    def read(self) -> Iterator[Record]:
        with suppress(FileNotFoundError):
            file = self._current()
            for line in file:
                if not line.endswith(b"\n"):  # still being written
                    file.seek(-len(line), os.SEEK_CUR)
                    return
                with suppress(ValueError):  # damaged, and the node has yet to mend it
                    yield _DECODER.decode(line)

    def _current(self) -> BinaryIO:
        found, file = self._path.stat(), self._file
        if file and os.path.samestat(found, os.fstat(file.fileno())):
            # A node cuts off a line that a crash left unfinished, so forget what was read ahead.
            offset, size = file.tell(), file.seek(0, os.SEEK_END)
            file.seek(offset if offset <= size else 0)
            return file
        self.close()
        self._file = self._path.open("rb")
        return self._file

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
