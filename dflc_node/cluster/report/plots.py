"""The report's plots, as SVG. Long runs are drawn as means over equal spans of rounds."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from math import log10
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from dflc_node.cluster.report.history import History, Series
from dflc_node.display.canvas import COLOURS, RED, canvas, render

POINTS, PANELS = 500, 12
_LARGEST = 1e100  # beyond it values are scaled down, or their sums and ranges could overflow
_SIZE = 5.4, 2.9
_SUBSETS = LinearSegmentedColormap.from_list("", [RED, "#e8e8e8", COLOURS[0]])


def plots(history: History) -> Iterator[tuple[str, bytes]]:
    """Each with its title. Metrics that end in the same word share a plot."""
    families = defaultdict(list)
    for name in history.metrics:
        families[name.rpartition("_")[2]].append(name)
    for family, names in list(families.items())[:PANELS]:
        title = family if len(names) > 1 else names[0]
        yield (
            f"{title} of the agreed model",
            _metrics(history.metrics, title, names[: len(COLOURS)]),
        )
    for name in dict.fromkeys(name for line in history.lines for name in line.federation):
        yield f"{name} at each site", _by_site(history, name)
    for name in list(history.training)[:PANELS]:
        yield f"{name} in training", _metrics(history.training, name, [name])
    yield "Trust by node", _by_node(history, "trust", [line.trust for line in history.lines])
    yield "Weight by node", _by_node(history, "weight", [line.weights for line in history.lines])
    yield "Who was in each subset", _subsets(history)
    if history.seconds:
        yield "Time by phase, as the mean of the honest nodes", _phases(history)


def _metrics(series: Series, title: str, names: list[str]) -> bytes:
    peak = max(abs(v) for name in names for row in series[name].values() for v in row)
    unit = 10.0 ** int(log10(peak)) if peak > _LARGEST else 1
    with canvas(1, 1, _SIZE) as (axes,):
        for name in names:
            rounds, values = _means(series[name], unit)
            axes.plot(rounds, values, marker="." * (len(rounds) <= 30), label=_shown(name))
        return _finish(axes, _shown(title) + f" / {unit:.0e}" * (unit > 1))


def _by_site(history: History, name: str) -> bytes:
    """The axis follows the honest sites, or one liar could flatten their lines."""
    shared = [line.federation[name] for line in history.lines if name in line.federation]
    with canvas(1, 1, _SIZE) as (axes,):
        for node in sorted(history.nodes, key=lambda node: node in history.byzantine):
            values = {s.round: [value] for s in shared if (value := s.sites[node]) is not None}
            colour, few = COLOURS[node % len(COLOURS)], len(history.nodes) <= len(COLOURS)
            style: dict[str, Any] = {
                "color": colour,
                "label": _name(history, node) if few else "a site",
            }
            if node in history.byzantine:
                axes.set_ylim(axes.get_ylim())
                style = {
                    "color": RED,
                    "ls": "--",
                    "label": _name(history, node) if few else "Byzantine",
                }
            if values:
                axes.plot(*_means(values), marker="." * (len(values) <= 30), **style)
        return _finish(axes, _shown(name))


def _by_node(history: History, name: str, rows: list[list[float]]) -> bytes:
    rounds, table = _thinned([line.round for line in history.lines]), _thinned(rows)
    honest = sorted({*history.nodes} - history.byzantine)
    with canvas(1, 1, _SIZE) as (axes,):
        plot = partial(axes.plot, rounds, marker="o" * (len(rounds) == 1))
        if len(history.nodes) > len(COLOURS):
            plot(table[:, honest], color=COLOURS[0], lw=2, label="honest")
            plot(table[:, sorted(history.byzantine)], "--", color=RED, lw=1.2, label="Byzantine")
        else:
            # Each is thinner than the last, so that equal ones all show.
            for node, width in zip(honest, np.geomspace(5, 1.2, len(honest)), strict=True):
                plot(table[:, node], color=COLOURS[node], lw=width, label=_name(history, node))
            for node, dashes in zip(sorted(history.byzantine), cycle(("--", ":", "-."))):
                plot(table[:, node], color=RED, ls=dashes, lw=2, label=_name(history, node))
        axes.set_ylim(-0.03 * table.max(), 1.05 * table.max() or 1)
        return _finish(axes, name)


def _subsets(history: History) -> bytes:
    table = np.zeros((len(history.lines), len(history.nodes)), np.float32)
    for row, line in zip(table, history.lines, strict=True):
        row[line.included], row[line.excluded] = 1, -1
    with canvas(1, 1, (_SIZE[0], max(_SIZE[1], len(history.nodes) / 6))) as (axes,):
        extent = 0.5, history.lines[-1].round + 0.5, len(history.nodes) - 0.5, -0.5
        style: dict[str, Any] = {"aspect": "auto", "interpolation": "none", "vmin": -1, "vmax": 1}
        axes.imshow(_thinned(table).T, _SUBSETS, extent=extent, **style)
        axes.set_yticks(history.nodes, [_name(history, node) for node in history.nodes])
        for node in history.byzantine:
            axes.get_yticklabels()[node].set_color(RED)
        axes.hlines(np.add(history.nodes, 0.5), *extent[:2], "white")
        for label, value in (("in", 1.0), ("absent", 0.5), ("excluded", 0.0)):
            axes.plot([], "s", color=_SUBSETS(value), label=label)
        axes.grid(visible=False)
        return _finish(axes, "node")


def _phases(history: History) -> bytes:
    with canvas(1, 1, _SIZE) as (axes,):
        below: ArrayLike = 0
        timed = set.intersection(*map(set, history.seconds.values()))
        for phase, by_round in history.seconds.items():
            rounds, seconds = _means({round: by_round[round] for round in timed})
            width = 0.9 * max(len(timed) / POINTS, 1)
            axes.bar(rounds, seconds, width, below, label=_shown(phase))
            below = below + seconds
        return _finish(axes, "seconds")


def _finish(axes: Axes, measure: str) -> bytes:
    axes.set(xlabel="round", ylabel=measure)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
    return render([axes], "svg")


def _means(by_round: dict[int, list[float]], unit: float = 1) -> tuple[NDArray[Any], NDArray[Any]]:
    rounds = sorted(by_round)
    means = [fmean([value / unit for value in by_round[round]]) for round in rounds]
    return _thinned(rounds), _thinned(means)


def _thinned(rows: ArrayLike) -> NDArray[Any]:
    table = np.asarray(rows)
    return np.array([span.mean(axis=0) for span in np.array_split(table, min(len(table), POINTS))])


def _name(history: History, node: int) -> str:
    return f"node{node}" + " (Byzantine)" * (node in history.byzantine)


def _shown(text: str) -> str:
    """XML takes no control characters, and a legend skips what starts with an underscore."""
    return "".join(filter(str.isprintable, text))[:40].lstrip("_")
