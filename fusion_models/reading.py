"""Report files, in long form (item, source, report) or wide (a column for each sensor)."""

import csv
import re
from array import array
from collections.abc import Iterable
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fusion_models.arrays import Floats, FusionError, Indices, Reports
from fusion_models.headers import CODES, Header, find_header

_TITLE_LINES = 30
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
        self.cells = array("i")

    def add(self, line: int, item: int, source: int, text: str) -> None:
        code = CODES.get(text)
        if code is None and (text := text.strip()) and (code := CODES.get(text.lower())) is None:
            raise FusionError(
                f"line {line}: the {self._what} {text[:40]!r} is none of 0/1, true/false, yes/no "
                "and -1/+1; leave a missing one empty"
            )
        if code is not None:
            self.cells.extend((line, item, source, code))

    def settled(self, items: list[str]) -> tuple[Indices, Indices, Floats]:
        """Each pair once, sorted."""
        line, item, source, code = np.frombuffer(self.cells, np.intc).reshape(-1, 4).T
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
    def __init__(self, header: Header) -> None:
        self._header = header
        self._items: dict[str, int] = {}
        self._sources: dict[str, int] = {}
        self._reports, self._states = _Column("report"), _Column("state")
        self._unnamed = set(range(header.width)) - {header.item, header.state, *header.reports}

    def read(self, lines: Iterable[str]) -> ReportFile:
        header, line = self._header, self._header.line
        rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
        for row in rows:
            if "".join(row).strip():
                self._add(line + 1, row + [""] * (header.width - len(row)))
            line = header.line + rows.line_num
        items, sources = list(self._items), list(header.reports.values())
        if header.source is not None:
            sources = sorted(self._sources, key=_natural)
            places = np.argsort([self._sources[name] for name in sources]).astype(np.intc)
            column = np.frombuffer(self._reports.cells, np.intc)[2::4]
            column[:] = places[column]
        labelled, _, labels = self._states.settled(items)
        states = np.full(len(items), np.nan)
        states[labelled] = labels
        return ReportFile(items, sources, *self._reports.settled(items), states)

    def _add(self, line: int, row: list[str]) -> None:
        _, _, width, key, state, source, reports = self._header
        if len(row) > width and "".join(row[width:]).strip():
            raise FusionError(
                f"line {line} has more cells than the header; quote any name with a separator"
            )
        item = _index(self._items, line, "item", str(len(self._items)) if key is None else row[key])
        if source is not None:
            (place,) = reports
            self._reports.add(
                line, item, _index(self._sources, line, "source", row[source]), row[place]
            )
        else:
            for sensor, place in enumerate(reports):
                if text := row[place]:
                    self._reports.add(line, item, sensor, text)
            if any(row[place].strip().lower() in CODES for place in self._unnamed):
                raise FusionError(f"line {line} has a report in a column with no name; name it")
        if state is not None:
            self._states.add(line, item, 0, row[state])


def _index(known: dict[str, int], line: int, what: str, text: str) -> int:
    if not (name := text.strip()):
        raise FusionError(f"line {line}: the {what} has no name; give it one")
    return known.setdefault(name, len(known))


def _natural(name: str) -> tuple[str, str]:
    """s2 comes before s10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name
