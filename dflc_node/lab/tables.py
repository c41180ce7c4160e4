"""Tables of results, whose cells are plain text."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(titles: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)
