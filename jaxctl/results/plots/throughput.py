"""Steps a second against batch size."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from jaxctl.results.colours import COLOURS
from jaxctl.results.plots.style import gallery
from jaxctl.results.result import Result


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    plants: dict[str, dict[str, list]] = {}
    for case in result.summary["cases"]:
        plant, method = case["name"].split(", ", 1)
        plants.setdefault(plant, {}).setdefault(method, []).append(case)
    machine = result.summary["environment"]
    title = (
        f"Live (solid) and nominal (dotted) steps: {machine['device_count']} x {machine['device']}"
    )
    figure, axes = gallery(title, max(len(plants), 1))
    for panel, (plant, methods) in zip(axes, plants.items(), strict=False):
        for colour, (method, cases) in zip(COLOURS, methods.items(), strict=False):
            lanes = [case["lanes"] for case in cases]
            live, nominal = (
                [case[f"{kind}_steps_per_s"] for case in cases] for kind in ("live", "nominal")
            )
            panel.loglog(lanes, live, "o-", color=colour, markersize=4, label=method)
            panel.loglog(lanes, nominal, ":", color=colour)
        panel.set(title=plant, xlabel="lanes", ylabel="speed (steps/s)")
        panel.set_ylim(bottom=panel.get_ylim()[0] / 2 ** (1 + len(methods) / 2))
        panel.legend(loc="lower right", ncols=2)
    yield "throughput.png", figure
