"""A process that turns lines of rounds.jsonl on its standard input into TensorBoard's events."""

import json
import sys
from collections.abc import Iterator
from typing import Any

from torch.utils.tensorboard import SummaryWriter

_GROUPS = {"metrics": "evaluation", "train_metrics": "training", "seconds": "seconds"}


def scalars(line: dict[str, Any]) -> Iterator[tuple[str, float, int]]:
    """Each with its tag and round."""
    round = line["round"]
    for key, group in _GROUPS.items():
        yield from ((f"{group}/{name}", value, round) for name, value in line.get(key, {}).items())
    for key in ("trust", "weights"):
        yield from ((f"{key}/node{id}", value, round) for id, value in enumerate(line[key]))
    for name, found in line.get("federation", {}).items():
        sites = {f"node{id}": value for id, value in enumerate(found["sites"])}
        for part, value in ({"mean": found["mean"], "median": found["median"]} | sites).items():
            if value is not None:
                yield f"federation {name}/{part}", value, found["round"]


def main(folder: str) -> None:
    with SummaryWriter(folder, flush_secs=2) as writer:
        for text in sys.stdin.buffer:
            line = json.loads(text)
            for tag, value, round in scalars(line):
                writer.add_scalar(tag, value, round, line.get("time"))


if __name__ == "__main__":
    main(sys.argv[1])
