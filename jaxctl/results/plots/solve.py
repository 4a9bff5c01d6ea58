"""The candidates that `solve` tried, side by side."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from jaxctl.results.colours import BLUE, ORANGE
from jaxctl.results.plots.style import gallery
from jaxctl.results.result import Result


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    found, costs = result.summary["findings"], result.arrays["test_cost"]
    figure, (panel,) = gallery("Each candidate's cost on fresh starts", 1)
    figure.subplots_adjust(left=0.22)
    for place, (row, each) in enumerate(zip(found["candidates"], costs, strict=True)):
        if not np.isfinite(each).all():
            panel.text(0.02, place, "overflows", va="center", transform=panel.get_yaxis_transform())
            continue
        colour = ORANGE if row["name"] == found["chosen"] else BLUE
        panel.plot(np.quantile(each, [0.05, 0.95]), [place] * 2, color=colour, alpha=0.4, lw=5)
        panel.plot(mean := each.mean(dtype=float), place, "o", color=colour)
        panel.annotate(
            f"{mean:.5g}", (mean, place), (0, 7), textcoords="offset points", ha="center"
        )
    if 0 < 100 * panel.dataLim.x0 < panel.dataLim.x1:
        panel.set_xscale("log")
    panel.margins(x=0.1)
    panel.set_yticks(range(len(costs)), [row["name"] for row in found["candidates"]])
    panel.set(
        title="The mean, and the middle 90% of episodes. The chosen one is orange.",
        xlabel="cost per episode",
        ylim=(len(costs) - 0.5, -0.7),
    )
    yield "candidates.png", figure
