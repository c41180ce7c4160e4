"""Tables of results, whose cells are plain text."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fusion_models.writing import inert

Row = dict[str, Any]


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    table = [{inert(name): value for name, value in row.items()} for row in rows]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in table for name in row}))
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in table)


def _cell(value: object) -> object:
    return f"{value:.6g}" if isinstance(value, float) else inert(str(value))


def print_table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)
