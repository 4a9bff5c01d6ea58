"""The one look that every figure shares."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

# The user's own matplotlibrc is set aside: it may ask for a LaTeX or a font that is not there.
SETTINGS: Any = {
    key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"
} | {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "savefig.dpi": 110,
    "image.cmap": "cividis",
}


def panels(title: str, columns: int = 1, rows: int = 1, **sharing: Any) -> tuple[Figure, Any]:
    """A titled figure and its axes, flat. Margins are fixed: fitting them would draw it twice."""
    width, height = max(4.7 * columns, 6.4), 3.3 * rows + 0.45
    figure = Figure(figsize=(width, height))
    margins = {
        "left": 0.95 / width,
        "right": 1 - 0.25 / width,
        "bottom": 0.55 / height,
        "top": 1 - 0.7 / height,
        "wspace": 0.3,
        "hspace": 0.36,
    }
    figure.subplots_adjust(**margins)
    axes = figure.subplots(rows, columns, squeeze=False, **sharing)
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=11)
    return figure, axes.ravel()


def gallery(title: str, count: int) -> tuple[Figure, Any]:
    """`count` panels, at most three in a row."""
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(title, columns, math.ceil(count / columns))
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def label_cells(axis: Axis, labels: Any) -> None:
    """Ticks for labels that stand at 0, 1, 2 and so on."""
    shown = range(0, len(labels), math.ceil(len(labels) / 7))
    axis.set_ticks(shown, [tick_text(labels[place]) for place in shown])


def heat_map(
    panel: Axes, values: np.ndarray, across: Any, up: Any, norm: Any = None, texts: Any = None
) -> AxesImage:
    """values[up, across] as evenly spaced cells, each with its text if there is one."""
    image = panel.imshow(values, norm=norm, origin="lower", aspect="auto")
    label_cells(panel.xaxis, across)
    label_cells(panel.yaxis, up)
    shades = np.ma.filled(image.norm(np.ma.masked_invalid(values)), 1)
    for (row, column), text in np.ndenumerate([] if texts is None else texts):
        colour = "white" if shades[row, column] < 0.55 else "black"
        panel.text(column, row, text, ha="center", va="center", fontsize=7, color=colour)
    return image


def tick_text(value: Any) -> str:
    """A user's dollar sign must not start a formula."""
    return (
        f"{value:.3g}" if isinstance(value, float | np.floating) else str(value).replace("$", r"\$")
    )
