"""Finding the separator and the header of a report file, below whatever title it has."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

from fusion_models.arrays import FusionError

SEPARATORS = ",;\t|"
CODES = {
    **dict.fromkeys(("1", "+1", "1.0", "1,0", "1.00", "1,00", "true", "yes"), 1),
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "no"), 0),
    **dict.fromkeys(("-1", "\N{MINUS SIGN}1", "-1.0", "-1,0", "-1.00", "-1,00"), -1),
}
_KEYS = {"item", "time", "source", "report", "state"}


class Header(NamedTuple):
    line: int  # from 1
    separator: str
    width: int
    item: int | None
    state: int | None
    source: int | None  # in the long form
    reports: dict[int, str]  # each column of reports, with its name


def find_header(lines: Sequence[str]) -> Header:
    """It is the row with the most names, where the known ones count for more."""

    def merit(candidate: tuple[int, str, list[str]]) -> int:
        cells = candidate[2]
        names = {cell.lower() for cell in cells if cell} - CODES.keys()
        if len(cells) == 1 and set(cells[0]) & set(SEPARATORS):
            return 0
        return len(names) + 2 * bool(names & _KEYS) + 10**6 * ({"source", "report"} <= names)

    candidates = [
        (
            number,
            separator,
            [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            ],
        )
        for number, line in enumerate(lines, 1)
        for separator in SEPARATORS
    ]
    best = max(candidates, key=merit, default=None)
    if best is None or not merit(best):
        raise FusionError("there is no header; begin with item,source,report or the sensors' names")
    return _header(*best)


def _header(line: int, separator: str, cells: list[str]) -> Header:
    columns: dict[str, int] = {}
    for place, cell in enumerate(cells):
        name = cell.lower() if cell.lower() in _KEYS else cell
        if name and columns.setdefault(name, place) != place:
            raise FusionError(f"line {line}: the header names {cell!r} twice; is it the header?")
    unnamed = None if cells[0] else 0  # as in a table's index
    time, state = columns.pop("time", unnamed), columns.pop("state", None)
    item, source = columns.pop("item", time), columns.pop("source", None)
    reports = {place: name for name, place in columns.items()}
    if source is not None or (item is not None and "report" in columns):
        if item is None or source is None or "report" not in columns:
            raise FusionError(
                f"line {line}: the long form needs the columns item, source and report"
            )
        reports = {columns["report"]: "report"}
    if not reports:
        raise FusionError(f"line {line}: the header names no sensor; add a column for each")
    return Header(line, separator, len(cells), item, state, source, reports)
