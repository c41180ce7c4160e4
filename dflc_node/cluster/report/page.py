"""The report's HTML. It has no script, and loads nothing."""

from base64 import b64encode
from html import escape
from pathlib import Path
from statistics import fmean

from dflc_node.cluster.report.history import History, read
from dflc_node.cluster.report.plots import plots
from dflc_node.display.canvas import RED
from dflc_node.display.outputs import claim

_HEAD = f"""<!doctype html>
<html lang="en">
<meta name="generator" content="dflc report">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 72rem; margin: auto; padding: 1rem }}
main {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr));
  gap: 1.5rem; margin: 1.5rem 0 }}
figure {{ margin: 0 }}
figcaption {{ font-weight: 600; overflow-wrap: anywhere }}
img {{ width: 100% }}
table {{ border-collapse: collapse; display: block; overflow-x: auto }}
th, td {{ text-align: left; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #ddd }}
th {{ white-space: nowrap }}
.bad {{ color: {RED} }}
</style>
"""
_SIGNATURE = "".join(_HEAD.splitlines(keepends=True)[:3]).encode()
_COLUMNS = ("Node", "In subsets", "Mean weight", "Last trust", "As a guest", "Byzantine")


def write(folder: Path, target: Path) -> None:
    """Only an earlier report is overwritten."""
    history = read(folder)
    claim(target, _SIGNATURE, "a report")
    target.write_bytes(_page(history, folder.resolve().name).encode(errors="replace"))


def _page(history: History, name: str) -> str:
    figures = (
        f'<figure><figcaption>{escape(title)}</figcaption><img alt="{escape(title)}, by round" '
        f'src="data:image/svg+xml;base64,{b64encode(svg).decode()}"></figure>\n'
        for title, svg in plots(history)
    )
    return (
        f"{_HEAD}<title>dflc: {escape(name)}</title>\n<h1>{escape(name)}</h1>\n"
        f"{_summary(history)}<main>\n{''.join(figures)}</main>\n"
        f"<table>\n<tr>{''.join(f'<th>{title}' for title in _COLUMNS)}\n"
        f"{''.join(_row(history, node) for node in history.nodes)}</table>\n"
    )


def _summary(history: History) -> str:
    last = history.lines[-1]
    text = (
        f"<p>{len(history.nodes)} nodes, through round {last.round:,}. "
        f"The model is <code>{escape(last.model[:12])}</code>.\n"
    )
    if history.disputed:
        return (
            f'{text}<strong class="bad">From round {min(history.disputed)} on, these homes do not '
            "all hold the same state.</strong></p>\n"
        )
    if history.homes > 1:
        text += f"The {history.homes} homes that were compared agree on every round that they hold."
    return f"{text}</p>\n"


def _row(history: History, node: int) -> str:
    lines, remarks = history.lines, list(history.flags.get(node, ()))
    if node in lines[-1].excluded:
        since = next(line.round for line in lines if node in line.excluded)
        remarks.append(f"excluded in round {since}, for equivocating")
    counted = [line.guests[node] for line in lines if node in line.guests]
    cells = (
        f"node{node}",
        f"{fmean(node in line.included for line in lines):.0%}",
        f"{fmean(line.weights[node] for line in lines):.3f}",
        f"{lines[-1].trust[node]:.2f}",
        f"{len(counted):,} of {len(lines):,} rounds, {fmean(counted):.0%} counted"
        if counted
        else "",
        "; ".join(remarks),
    )
    opening = '<tr class="bad">' if remarks else "<tr>"
    return f"{opening}{''.join(f'<td>{escape(cell)}' for cell in cells)}\n"
