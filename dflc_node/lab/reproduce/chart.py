"""Plotting an experiment's rows: means as lines or bars, and the range over seeds as a band."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from operator import itemgetter
from statistics import fmean
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from dflc_node.display.canvas import COLOURS, canvas, render
from dflc_node.display.tables import Row
from dflc_node.lab.reproduce.experiment import Chart

_LABELS = {
    "alpha": "share of liars, alpha",
    "backdoor_success": "backdoor success",
    "ber": "bit error rate",
    "consensus": "seconds in consensus",
    "idle": "seconds idle",
    "included": "share of updates included",
    "inference_seconds": "seconds for 3,040 windows",
    "nodes": "nodes, N",
    "row": "liars",
    "samples": "samples a class",
    "seconds": "seconds a round",
    "spread_percent": "spread of training times, %",
    "train_seconds": "seconds of training",
}
_TITLES = {"attack": "attack: {}", "nodes": "N = {}", "protocol": "{} liars", "varied": ""}
_MARKERS = "osD^vP<>"
_VALUE: dict[str, Any] = {
    "textcoords": "offset points",
    "ha": "center",
    "size": 9,
    "bbox": {"color": "white", "pad": 1},
}


def draw(chart: Chart, rows: list[Row], title: str) -> bytes:
    """As a PNG. A panel with no values is left out."""
    facets = _grouped(rows, lambda row: tuple(row[name] for name in chart.panels)).values()
    panels = [
        (y, kept) for y in chart.y for each in facets if (kept := [r for r in each if y in r])
    ]
    order = list(_grouped(rows, itemgetter(chart.series)))
    columns = 3 if len(panels) % 3 == 0 else min(len(panels), 2)
    columns = 1 if chart.log_y else columns  # which is for many bars
    with canvas(len(panels), columns, (max(9.6 / columns, 3.5), 3.1)) as all_axes:
        for axes, (y, shown) in zip(all_axes, panels, strict=True):
            (_bars if chart.bars else _lines)(axes, chart, y, shown, order)
            _label(axes, chart, y, shown[0])
        for axes, (y, _) in zip(all_axes[1:], panels[1:], strict=True):
            if y == "accuracy":
                axes.sharey(all_axes[0])
                axes.autoscale()
        return render(all_axes, "png", title)


def _lines(axes: Axes, chart: Chart, y: str, rows: list[Row], order: list[Any]) -> None:
    for name, series in _grouped(rows, itemgetter(chart.series)).items():
        points, index = _grouped(series, itemgetter(chart.x)), order.index(name)
        values = [[row[y] for row in seeds] for seeds in points.values()]
        means, low, high = ([reduce(seeds) for seeds in values] for reduce in (fmean, min, max))
        style: dict[str, Any] = {"color": COLOURS[index], "marker": _MARKERS[index], "ms": 4}
        axes.plot(list(points), means, label=name, **style)
        axes.fill_between(list(points), low, high, color=COLOURS[index], alpha=0.15, linewidth=0)
    if chart.log_x:
        axes.set_xscale("log")
    if len(ticks := list(_grouped(rows, itemgetter(chart.x)))) <= 7:
        axes.set_xticks(ticks, map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())


def _bars(axes: Axes, chart: Chart, y: str, rows: list[Row], order: list[Any]) -> None:
    """A row's `published_` figure is drawn across its bar."""
    groups, published = _grouped(rows, itemgetter(chart.x)), f"published_{y}"
    for centre, bars in enumerate(groups.values()):
        for place, row in enumerate(bars):
            width, name = 0.85 / len(bars), row[chart.series]
            at = centre + (place - (len(bars) - 1) / 2) * width
            axes.bar(at, row[y], width, color=COLOURS[order.index(name)], label=name)
            if published in row:
                ends, level = (at - width / 2, at + width / 2), [row[published]] * 2
                axes.plot(ends, level, "k", lw=2, label="the paper's", clip_on=False)
            if not chart.log_y:
                axes.annotate(f"{row[y]:.3g}", (at, 0), (0, 9), **_VALUE)
    axes.set_xticks(range(len(groups)), map(str, groups))
    axes.grid(visible=False, axis="x")


def _label(axes: Axes, chart: Chart, y: str, row: Row) -> None:
    x = row["varied"] if chart.x == "value" else _LABELS.get(chart.x, chart.x)
    parts = (_TITLES.get(name, "{}").format(row[name]) for name in chart.panels)
    axes.set(xlabel=x, ylabel=_LABELS.get(y, y), title=", ".join(filter(None, parts)))
    if chart.log_y:
        axes.set_yscale("symlog", linthresh=1e-5)
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter("{x:g}")
    elif y not in ("accuracy", "backdoor_success"):
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])


def _grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
