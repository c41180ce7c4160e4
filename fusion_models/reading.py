"""Report files, in long form (item, source, report) or wide (a column for each sensor)."""

import csv
import re
from collections.abc import Iterable
from itertools import chain, compress, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusion_models.arrays import Floats, FusionError, Indices, Reports
from fusion_models.headers import CODES, Header, find_header

Cells = NDArray[np.object_]
_EMPTY, _INVALID = 2, 3
_CODES = CODES | {"": _EMPTY}
_BREAK = re.compile(r"\r\n?|\n")
_TITLE_LINES, _CELLS = 30, 4096
MAX_DENSE = 2**28  # items x sources, for the rules that need every pair


class ReportFile(NamedTuple):
    items: list[str]  # in the order of their first rows
    sources: list[str]  # in the order of the columns, or in the long form sorted by name
    item: Indices  # for each report that was made
    source: Indices
    report: Floats  # 0 or 1
    states: Floats  # for each item; NaN where the file gives none

    def dense(self) -> Reports:
        """(items, sources), with NaN for a missing report."""
        if len(self.items) * len(self.sources) > MAX_DENSE:
            raise FusionError(
                f"{len(self.items):,} items by {len(self.sources):,} sources are more than the "
                f"{MAX_DENSE:,} pairs that a network or exact Bayes takes; split the file"
            )
        table = np.full((len(self.items), len(self.sources)), np.nan, np.float32)
        table[self.item, self.source] = self.report
        return table


def read_reports(path: str | PathLike[str]) -> ReportFile:
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            start = list(islice(file, _TITLE_LINES))
            header = find_header(start)
            return _Table(header).read(chain(start[header.line :], file))
    except UnicodeDecodeError:
        raise FusionError(f"{path} is not text in UTF-8; save it as CSV UTF-8") from None
    except (FusionError, csv.Error) as error:
        raise FusionError(f"{path}: {error}") from None


class _Column:
    """Values, each with its item, its source and the line that it was on."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._found = [np.zeros((4, 0), np.int32)]

    def add(self, cells: Cells, lines: Indices, items: Indices, sources: Indices) -> None:
        """`cells` has a row for each line, and `sources` is broadcast against it."""
        texts = cells.ravel().tolist()
        known = {text: _CODES.get(text.strip().lower(), _INVALID) for text in set(texts)}
        codes = np.fromiter(map(known.get, texts), np.int8, len(texts)).reshape(cells.shape)
        for row, column in np.argwhere(codes == _INVALID)[:1]:
            raise FusionError(
                f"line {lines[row]}: the {self._what} {cells[row, column][:40]!r} is none of 0/1, "
                "true/false, yes/no and -1/+1; leave a missing one empty, and remove other columns"
            )
        rows, _ = given = np.nonzero(codes != _EMPTY)
        owners = np.broadcast_to(sources, cells.shape)[given]
        self._found.append(np.array([lines[rows], items[rows], owners, codes[given]], np.int32))

    def settled(self, items: list[str], places: Indices) -> tuple[Indices, Indices, Floats]:
        """Each pair once, sorted, with each source moved to its place."""
        line, item, source, code = np.hstack(self._found)
        source = places[source]
        if (code == 0).any() and (code < 0).any():
            first, second = sorted(line[(code == value).argmax()] for value in (0, -1))
            raise FusionError(
                f"lines {first} and {second}: {self._what}s of both 0 and -1 leave open what 0 "
                "means; use one of them, and leave a missing one empty"
            )
        order = np.argsort(item.astype(np.int64) << 31 | source, kind="stable")
        item, source, value = item[order], source[order], code[order] > 0
        again = np.r_[False, (item[1:] == item[:-1]) & (source[1:] == source[:-1])][: len(order)]
        for place in np.flatnonzero(again & (value != np.roll(value, 1)))[:1]:
            raise FusionError(
                f"line {line[order[place]]}: the {self._what} for item {items[item[place]]!r} "
                f"conflicts with the one on line {line[order[place - 1]]}; keep one of them"
            )
        return item[~again].astype(np.intp), source[~again].astype(np.intp), value[~again] * 1.0


class _Table:
    """It takes many rows at a time, column by column, which is several times as fast."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._items: dict[str, int] = {}
        self._sources: dict[str, int] = {}
        self._reports, self._states = _Column("report"), _Column("state")

    def read(self, text: Iterable[str]) -> ReportFile:
        header = self._header
        rows = csv.reader(text, delimiter=header.separator, skipinitialspace=True)
        done = header.line
        while batch := list(islice(rows, _CELLS // header.width + 1)):
            joined = list(map("".join, batch))
            lines = done + 1 + np.arange(len(batch))
            if lines[-1] != (done := header.line + rows.line_num):  # a quoted cell spans lines
                lines[1:] += np.cumsum([len(_BREAK.findall(row)) for row in joined[:-1]], dtype=int)
            filled = [
                bool(row.strip().strip("`")) for row in joined
            ]  # nor is a Markdown fence a row
            self._add(list(compress(batch, filled)), lines[filled])

        items, sources = list(self._items), list(header.reports.values())
        places = np.arange(len(sources))
        if header.source is not None:
            sources = sorted(self._sources, key=_natural)
            places = np.argsort([self._sources[name] for name in sources])
        labelled, _, labels = self._states.settled(items, np.zeros(1, int))
        states = np.full(len(items), np.nan)
        states[labelled] = labels
        return ReportFile(items, sources, *self._reports.settled(items, places), states)

    def _add(self, rows: list[list[str]], lines: Indices) -> None:
        _, _, width, key, state, source, reports = self._header
        for place in np.flatnonzero(np.fromiter(map(len, rows), int) != width):
            if "".join(rows[place][width:]).strip():
                raise FusionError(
                    f"line {lines[place]} has more cells than the header; check its separators"
                )
            rows[place] = (rows[place] + [""] * width)[:width]
        cells = np.fromiter(chain.from_iterable(rows), object).reshape(-1, width)
        numbers = map(str, range(len(self._items), len(self._items) + len(rows)))
        items = _indices(self._items, numbers if key is None else cells[:, key], lines, "item")
        if source is None:
            sources = np.arange(len(reports))
            for unnamed in set(range(width)) - {key, state, *reports}:
                for line in lines[[text.strip().lower() in CODES for text in cells[:, unnamed]]]:
                    raise FusionError(f"line {line} has a report in a column with no name; name it")
        else:
            sources = _indices(self._sources, cells[:, source], lines, "source")[:, None]
        self._reports.add(cells[:, list(reports)], lines, items, sources)
        if state is not None:
            self._states.add(cells[:, [state]], lines, items, np.zeros(1, int))


def _indices(known: dict[str, int], texts: Iterable[str], lines: Indices, what: str) -> Indices:
    names = list(map(str.strip, texts))
    if "" in names:
        raise FusionError(f"line {lines[names.index('')]}: the {what} has no name; give it one")
    return np.array([known.setdefault(name, len(known)) for name in names], np.intp)


def _natural(name: str) -> tuple[str, str]:
    """s2 comes before s10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
