"""Watching a local cluster: a live table on a terminal, and a line per round elsewhere."""

import signal
from contextlib import nullcontext
from time import monotonic

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from dflc_node.aggregation.reasons import explain
from dflc_node.cluster.node_process import NodeProcess
from dflc_node.cluster.records import Record
from dflc_node.cluster.supervisor import Alarm, News, Supervisor
from dflc_node.errors import DflcError

_REFRESH = 0.1  # seconds


class View:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._signal = 0

    def watch(self) -> int:
        """Run the cluster to its end. Return the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        supervisor, console = self._supervisor, self._console
        live, drawn = Live(console=console, auto_refresh=False, transient=True), 0.0
        try:
            with supervisor, live if console.is_terminal else nullcontext():
                for news in supervisor.follow():
                    for item in news:
                        self._show(item)
                    if console.is_terminal and monotonic() > drawn + _REFRESH:
                        live.update(self._table(), refresh=True)
                        drawn = monotonic()
                    if self._signal:
                        supervisor.stop()
        except DflcError as error:
            error.__notes__ = []  # a task's traceback, which an alarm has shown
            raise
        finally:
            if any(node.last for node in supervisor.nodes):
                console.print(self._table(), soft_wrap=False)
            if (newest := self._newest()) and newest.best:
                console.print(
                    f"Round {newest.best.round} is the best; `dflc export --best` gives it."
                )
        short = supervisor.rounds and not supervisor.finished
        return 128 + self._signal if self._signal and short else 0

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _show(self, news: News) -> None:
        if isinstance(news, Alarm):
            self._console.print(str(news), style="yellow")
        elif not self._console.is_terminal:
            record = news.record
            trust = " ".join(f"{value:.2f}" for value in record.trust)
            remarks = (explain(r, record.guests.get(n)) for n, r in enumerate(record.reasons))
            why = "".join(f"  node{n}: {remark}" for n, remark in enumerate(remarks) if remark)
            self._console.print(
                f"round {record.round:>3}  model {record.model[:12]} on {news.nodes} honest nodes"
                f"  trust {trust}  {_headline(record)}{_by_site(record)}{why}"
            )

    def _newest(self) -> Record | None:
        records = (node.last for node in self._supervisor.honest if node.last)
        return max(records, key=lambda record: record.round, default=None)

    def _table(self) -> Table:
        newest = self._newest()
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        shared = newest.federation if newest else {}
        for title in ("node", "round", "model", "trust", "weight", "metric", *shared, ""):
            table.add_column(Text(title), justify="right" if title == "round" else "left")
        for node in self._supervisor.nodes:
            cells = ["", "", "", "", ""]
            if node.last:
                cells[:2] = str(node.last.round), node.last.model[:12]
                cells[4] = _headline(node.last)
            if newest:
                cells[2:4] = (f"{each[node.index]:.2f}" for each in (newest.trust, newest.weights))
            cells += (_figure(each.sites[node.index]) for each in shared.values())
            remark = _remark(node, newest)
            row = (Text(cell) for cell in (f"node{node.index}", *cells, remark))
            table.add_row(*row, style="red" if node.flags else None)
        return table


def _headline(record: Record) -> str:
    """The first thing that the task measured."""
    for name, value in record.metrics.items():
        return f"{name} {value:.4g}"
    return ""


def _by_site(record: Record) -> str:
    shared = record.federation.items()
    return "".join(
        f"  {name} by site {' '.join(map(_figure, each.sites))}" for name, each in shared
    )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _remark(node: NodeProcess, newest: Record | None) -> str:
    reasons = newest.reasons[node.index] if newest and newest.reasons else []
    remarks = ["EXCLUDED"] if "excluded" in reasons else ["Byzantine"] * bool(node.flags) + reasons
    if node.failed:
        remarks.append("down")
    elif node.status is None and not node.last:
        remarks.append("training" if node.started else "starting")
    return explain(remarks, newest.guests.get(node.index) if newest else None)
