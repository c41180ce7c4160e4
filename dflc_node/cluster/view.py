"""Watching a local cluster: a live table on a terminal, and a line per round elsewhere."""

import signal
import time
from collections import defaultdict
from contextlib import nullcontext
from typing import Any

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from dflc_node.aggregation.reasons import explain
from dflc_node.cluster.supervisor import Cluster, NodeProcess
from dflc_node.errors import DflcError
from dflc_node.wire.quorums import node_names

_REFRESH = 0.1  # seconds


class View:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self._lines: defaultdict[int, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._shown = 0  # the last round that has been compared across nodes
        self._alarms: set[str] = set()
        self._signal = 0
        self._since = time.time()  # earlier rounds belong to an earlier run

    def watch(self) -> int:
        """Run the cluster to its end. Return the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._on_signal)
        cluster, console = self._cluster, self._console
        live = Live(console=console, auto_refresh=False, transient=True)
        with cluster, live if console.is_terminal else nullcontext():
            while not self._signal and not self._poll():
                if console.is_terminal:
                    live.update(self._table(), refresh=True)
                time.sleep(_REFRESH)
            failed = [node for node in cluster.honest if node.process.returncode]
        failed += [node for node in cluster.honest if node.process.returncode in (1, 2)]
        self._read()
        console.print(self._table(), soft_wrap=False)
        if failed:
            raise cluster.failure(failed[0])
        short = cluster.rounds and not all(node.has("finished") for node in cluster.honest)
        return 128 + self._signal if self._signal and short else 0

    def _on_signal(self, number: int, _: object) -> None:
        self._signal = number

    def _poll(self) -> bool:
        try:
            return self._cluster.finished()
        finally:
            self._read()

    def _read(self) -> None:
        honest = self._cluster.honest
        for node in self._cluster.nodes:
            for alarm in node.new_alarms():
                if node in honest and alarm not in self._alarms:
                    self._alarms.add(alarm)
                    self._console.print(f"node{node.index} says: {alarm}", style="yellow")
            for report in node.new_tracebacks():
                if (anywhere := report.replace(str(node.path), "")) not in self._alarms:
                    self._alarms.add(anywhere)
                    self._console.print(report)
            for line in node.new_rounds():
                if node in honest and line["round"] > self._shown:
                    self._lines[line["round"]][node.index] = line
        running = {node.index for node in honest if node.process.poll() is None}
        while (lines := self._lines.get(self._shown + 1)) and running <= lines.keys():
            self._shown += 1
            self._compare(self._lines.pop(self._shown))

    def _compare(self, lines: dict[int, dict[str, Any]]) -> None:
        line = max(lines.values(), key=len)
        if len({other["state"] for other in lines.values()}) > 1:
            raise DflcError(
                f"{node_names(lines)} do not all hold the same state in round {line['round']}; "
                "more nodes misbehave than the cluster tolerates"
            )
        if not self._console.is_terminal and "time" in line and line["time"] > self._since:
            trust = " ".join(f"{value:.2f}" for value in line["trust"])
            why = "".join(f"  node{n}: {explain(r)}" for n, r in enumerate(line["reasons"]) if r)
            self._console.print(
                f"round {line['round']:>3}  model {line['model'][:12]} on {len(lines)} honest nodes"
                f"  trust {trust}  {_headline(line)}{why}"
            )

    def _table(self) -> Table:
        newest = max(
            (node.last for node in self._cluster.honest), key=lambda it: it.get("round", 0)
        )
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for title in ("node", "round", "model", "trust", "weight", "metric", ""):
            table.add_column(title, justify="right" if title == "round" else "left")
        for node in self._cluster.nodes:
            cells = ["", "", "", "", ""]
            if node.last:
                cells[:2] = str(node.last["round"]), node.last["model"][:12]
                cells[4] = _headline(node.last)
            if newest:
                cells[2:4] = (f"{newest[key][node.index]:.2f}" for key in ("trust", "weights"))
            remark = _remark(node, newest["reasons"][node.index] if newest else [])
            row = (Text(cell) for cell in (f"node{node.index}", *cells, remark))
            table.add_row(*row, style="red" if node.flags else None)
        return table


def _headline(line: dict[str, Any]) -> str:
    """The first thing that the task measured."""
    for name, value in line.get("metrics", {}).items():
        return f"{name} {value:.4g}"
    return ""


def _remark(node: NodeProcess, reasons: list[str]) -> str:
    remarks = ["EXCLUDED"] if "excluded" in reasons else ["Byzantine"] * bool(node.flags) + reasons
    if (status := node.process.poll()) and status not in (128 + signal.SIGTERM, -signal.SIGTERM):
        remarks.append("down")
    elif status is None and not node.last:
        remarks.append("training" if node.started else "starting")
    return explain(remarks)
