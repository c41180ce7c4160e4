"""The look that all plots share. Nothing here needs a display."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from math import ceil
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

RED = "#d62728"  # kept for Byzantine nodes
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#7b5ea7", "#56b4e9", "#8c564b", "#666666", "#b5b52a")
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": "medium",
    "grid.color": "#e6e6e6",
    "font.size": 11,
    "legend.frameon": False,
    "svg.fonttype": "none",  # so that the browser finds a font for any script
    "text.parse_math": False,  # users' text stays text
}


@contextmanager
def canvas(panels: int, columns: int, size: tuple[float, float]) -> Iterator[list[Axes]]:
    """Panels of that size in inches. Draw and `render` them within the block."""
    rows = ceil(panels / columns)
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((size[0] * columns, size[1] * rows + 0.8), 110, layout="constrained")
        yield [figure.add_subplot(rows, columns, panel + 1) for panel in range(panels)]


def render(panels: list[Axes], format: str, title: str = "") -> bytes:
    """With one legend below, in which each label stands once."""
    figure, image = panels[0].get_figure(root=True), BytesIO()
    assert figure is not None
    drawn = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    if legend := {label: handle for pairs in drawn for handle, label in pairs}:
        rows = ceil(sum(0.7 + 0.085 * len(label) for label in legend) / figure.get_figwidth())
        across = ceil(len(legend) / rows)
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=across)
    if title:
        figure.suptitle(title, fontweight="bold")
    figure.savefig(image, format=format)
    return image.getvalue()
