"""The one look that every figure shares. Colours are Okabe and Ito's colour-blind-safe set."""

from typing import Any

from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PINK, BLACK, GREY = "#56B4E9", "#CC79A7", "#000000", "#888888"

SETTINGS: Any = {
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
    "text.parse_math": False,
}


def panels(title: str, columns: int = 1, rows: int = 1, **sharing: Any) -> tuple[Figure, Any]:
    """A titled figure and its axes, flat. Margins are fixed: fitting them would draw it twice."""
    width, height = max(4.7 * columns, 6.4), 3.3 * rows + 0.45
    figure = Figure(figsize=(width, height))
    margins = {
        "left": 0.75 / width,
        "right": 1 - 0.25 / width,
        "bottom": 0.55 / height,
        "top": 1 - 0.7 / height,
        "wspace": 0.24,
        "hspace": 0.36,
    }
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins, **sharing)
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=11)
    return figure, axes.ravel()
