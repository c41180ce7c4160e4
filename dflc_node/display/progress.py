"""Progress on standard error: a bar on a terminal, and a line now and then elsewhere."""

from collections.abc import Iterable, Iterator
from time import monotonic
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")
_QUIET = 10  # seconds between lines


def tracked(items: Iterable[T], name: str, total: int, done: int = 0) -> Iterator[T]:
    console, said = Console(stderr=True, highlight=False), monotonic()
    if done:
        console.print(f"{name}: {done} of {total} are done already")
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(name, total=total, completed=done)
        for count, item in enumerate(items, done + 1):
            bar.advance(task)
            if not console.is_terminal and monotonic() > said + _QUIET:
                console.print(f"{name}: {count} of {total}")
                said = monotonic()
            yield item
