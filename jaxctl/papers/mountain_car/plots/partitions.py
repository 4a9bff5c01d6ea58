"""Cost against the number of regions, the learned switching curves, and their regret."""

from collections.abc import Iterator

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from jaxctl.papers.mountain_car.plots.car import BOX, label_state_space, regret_maps
from jaxctl.results.colours import BLACK, BLUE, GREEN, RED
from jaxctl.results.plots.style import gallery, panels
from jaxctl.results.result import Result


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    names = [f"{cells} x {cells}" for cells in result.arrays["cells"]]
    yield "cost_against_cells.png", _costs(result, names)
    yield "switching_curves.png", _switching(result, names)
    maps = dict(zip(names, result.arrays["regret_map"], strict=True))
    yield "regret.png", regret_maps({"sign(v)": result.arrays["sign_v_regret_map"]} | maps)


def _costs(result: Result, names: list[str]) -> Figure:
    found, costs = result.summary["findings"], result.arrays["test_cost"]
    figure, (panel,) = panels("Jointly trained regions, on held-out starts")
    places = np.arange(len(names))
    spread = places[:, None] + np.linspace(-0.12, 0.12, costs.shape[1])
    panel.scatter(spread, costs, s=12, color=BLUE, label="restarts")
    chosen = [row["chosen"] for row in found["partitions"]]
    panel.plot(
        places,
        np.array(chosen, float),
        "_",
        color=RED,
        markersize=34,
        label="chosen on validation starts",
    )
    panel.axhline(
        found["sign_v"],
        color=BLACK,
        linestyle="--",
        linewidth=1,
        label=f"sign(v): {found['sign_v']:.2f}",
    )
    panel.axhline(
        found["optimum"], color=GREEN, linewidth=1.2, label=f"optimum: {found['optimum']:.2f}"
    )
    panel.set_xticks(places, names)
    panel.set(
        xlabel="regions", ylabel="mean time to the goal (steps)", xlim=(-0.5, len(names) - 0.5)
    )
    panel.legend(loc="upper right", bbox_to_anchor=(1, 0.93), markerscale=0.6)
    return figure


def _switching(result: Result, names: list[str]) -> Figure:
    title = "Learned switching curve (line) over the optimal push (blue: left; yellow: right)"
    figure, axes = gallery(title, len(names))
    shades = ListedColormap(["#BBDDF2", "#FFFFFF", "#FBE3A8"])
    for panel, name, inputs in zip(axes, names, result.arrays["input_map"], strict=True):
        optimal = result.arrays["optimal_input_map"]
        panel.imshow(
            optimal, shades, origin="lower", extent=BOX, aspect="auto", interpolation="nearest"
        )
        panel.contour(inputs, [0], colors=BLACK, linewidths=1, origin="lower", extent=BOX)
        label_state_space(panel, name)
    return figure
