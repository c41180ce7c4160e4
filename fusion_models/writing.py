"""CSV output. Users' text in it stays text."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from fusion_models.arrays import Floats, Indices
from fusion_models.generator import generate
from fusion_models.scenarios import Law

SOURCE_COLUMNS = ("source", "reliability", "inverted", "reports")
_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]")
_CHUNK = 2**20  # reports at a time


def inert(text: str) -> str:
    """With a leading ' if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def write(file: TextIO, rows: Iterable[Iterable[object]]) -> None:
    csv.writer(file, lineterminator="\n").writerows(rows)


def decision_rows(items: Iterable[str], probabilities: Floats) -> Iterator[Iterable[object]]:
    yield "item", "state", "probability"
    for item, chance in zip(items, probabilities.tolist(), strict=True):
        yield inert(item), int(chance > 0.5), round(chance, 6)


def source_rows(names: Iterable[str], made: Indices, right: Floats) -> Iterator[Iterable[object]]:
    yield SOURCE_COLUMNS
    for name, count, chance in zip(names, made.tolist(), right.round(4).tolist(), strict=True):
        yield inert(name), chance, int(chance < 0.5), count


def generated(law: Law, windows: int, seed: int, *, long: bool) -> Iterator[Iterable[object]]:
    """The rows of a labelled report file, with one window after another."""
    rng, sensors = np.random.default_rng(seed), [f"s{number}" for number in range(law.sensors)]
    yield ("item", "source", "report", "state") if long else ("item", *sensors, "state")
    stride = max(_CHUNK // (law.window * law.sensors), 1)
    for start in range(0, windows, stride):
        reports, states, _ = generate(law, min(stride, windows - start), rng)
        codes = np.nan_to_num(reports.reshape(-1, law.sensors), nan=2).astype(np.uint8)
        table = zip(
            np.array(["0", "1", ""], object)[codes].tolist(), states.ravel() * 1, strict=True
        )
        for item, (row, state) in enumerate(table, start * law.window):
            if long:
                yield from (
                    (item, *pair, state) for pair in zip(sensors, row, strict=True) if pair[1]
                )
            else:
                yield item, *row, state
