"""Mean squared error against iterations."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from jaxctl.results.colours import BLUE, ORANGE
from jaxctl.results.plots.style import panels
from jaxctl.results.result import Result
from jaxctl.results.table import cell

_COLOURS = {"sinusoidal": BLUE, "random": ORANGE}
_LINES = {"last": "o--", "averaged": "s-"}


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    slopes, arrays = result.summary["findings"]["slopes"], result.arrays
    figure, axes = panels(
        f"Convergence of qSGD #{result.summary['config']['variant']}", len(slopes)
    )
    for panel, (function, by_probes) in zip(axes, slopes.items(), strict=True):
        for probes, by_estimate in by_probes.items():
            for estimate, slope in by_estimate.items():
                label = f"{probes}, {estimate}: slope {cell(slope['value'])}"
                errors = arrays[f"{function}_{probes}_{estimate}"]
                panel.loglog(
                    arrays["iterations"],
                    errors,
                    _LINES[estimate],
                    color=_COLOURS[probes],
                    markersize=3,
                    label=label,
                )
        panel.set(
            xlabel="iterations",
            ylabel="mean squared error of theta",
            title=function.replace("_", " "),
        )
        panel.set_ylim(bottom=panel.get_ylim()[0] * 1e-7)
        panel.legend(loc="lower left")
    yield "rates.png", figure
