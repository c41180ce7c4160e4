"""What the homes of a cluster have recorded. It needs no keys, and the nodes may be running."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, json

from dflc_node.byzantine import record
from dflc_node.cluster.records import Record
from dflc_node.errors import DamageError, UsageError
from dflc_node.home.home import ROUNDS
from dflc_node.home.links import LINKS

Series = dict[str, dict[int, list[float]]]  # by name and round, from each honest home


class _Own(Struct, gc=False, kw_only=True):
    round: int
    state: str
    seconds: dict[str, float] = {}
    metrics: dict[str, float] = {}
    train_metrics: dict[str, float] = {}


L = TypeVar("L", _Own, Record)


@dataclass
class History:
    lines: list[Record]  # of the honest home that is furthest on
    flags: dict[int, list[str]]  # of the nodes that were told to misbehave
    homes: int  # the honest ones that were read
    disputed: set[int] = field(default_factory=set)  # rounds in which their states differ
    metrics: Series = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    training: Series = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))
    seconds: Series = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))

    @property
    def nodes(self) -> range:
        return range(len(self.lines[0].trust))

    @property
    def byzantine(self) -> set[int]:
        return {*self.flags, *self.lines[-1].excluded}


def read(folder: Path) -> History:
    """`folder` holds homes, or is one."""
    homes = [folder] if (folder / ROUNDS).is_file() else sorted(folder.glob("node*/"))
    records = [record.read(home) for home in homes]
    logs = [
        home / ROUNDS for home in homes if re.fullmatch(r"node\d+", home.name) or home == folder
    ]
    logs = [path for path in logs if path.is_file()]
    logs = [home / ROUNDS for home in honest([path.parent for path in logs])]
    furthest = max(logs, key=lambda path: path.read_bytes().count(b"\n"), default=None)
    if not (furthest and (lines := list(read_lines(furthest, Record)))):
        problem = "holds no finished round" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}; name a cluster or a home that has run")
    if len({len(line.trust) for line in lines}) > 1:
        raise DamageError(f"{furthest} mixes several clusters; delete it, and the node rebuilds it")
    history = History(lines, dict(filter(None, records)), len(logs))
    agreed = {line.round: line.state for line in lines}
    for path in logs:
        for own in (own for own in read_lines(path, _Own) if own.round in agreed):
            if own.state != agreed[own.round]:
                history.disputed.add(own.round)
            for series, values in (
                (history.metrics, own.metrics),
                (history.training, own.train_metrics),
                (history.seconds, own.seconds),
            ):
                for name, value in values.items():
                    series[name][own.round].append(value)
    return history


def honest(homes: Sequence[Path]) -> Sequence[Path]:
    """The homes that have never run with a Byzantine flag, or all of them if there is none."""
    return [home for home in homes if not record.read(home)] or homes


def read_lines(path: Path, kind: type[L]) -> Iterator[L]:
    """A home that was upgraded from another's export lacks the rounds that it had missed."""
    decoder, last, may_skip = json.Decoder(kind), 0, path.with_name(LINKS).exists()
    with path.open("rb") as file:
        for number, text in enumerate(filter(bytes.strip, file), 1):
            try:
                line = decoder.decode(text)
                if line.round <= last or (line.round > last + 1 and not may_skip):
                    raise ValueError(f"it is of round {line.round}")
                last = line.round
            except ValueError as error:
                if not text.endswith(b"\n"):  # still being written
                    return
                raise DamageError(
                    f"line {number} of {path} is damaged ({error}); running the node mends it"
                ) from error
            yield line
