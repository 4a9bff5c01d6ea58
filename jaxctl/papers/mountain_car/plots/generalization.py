"""The Mountain Car paper's Figures 1 to 4 and 7 to 10, and the comparison that it lacks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxctl.papers.mountain_car.plots.car import BOX, POSITION, label_state_space, regret_maps
from jaxctl.results.colours import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY
from jaxctl.results.plots.style import panels
from jaxctl.results.result import Result

_COLOURS = {
    "uniform": BLUE,
    "latched": ORANGE,
    "switching": RED,
    "joint": PINK,
    "joint_affine": SKY,
    "sign_v": BLACK,
    "optimum": GREEN,
    "random": GREY,
}
_LINES = {"uniform": "-", "latched": "--", "switching": ":", "random": "--"}
_REGIONS = ("lower left", "lower right", "upper left", "upper right")


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "figures1and2_regions.png", _regions(result)
    yield "figures3and4_trained_and_random.png", _trained_and_random(result)
    yield "figures7and8_test_loops.png", _test_loops(result)
    yield "figures9and10_phase_portraits.png", _portraits(result)
    yield "comparison.png", _comparison(result)
    names = [name for name in result.summary["findings"]["policies"] if name != "optimum"]
    yield (
        "regret.png",
        regret_maps({_label(name): result.arrays[f"{name}_regret_map"] for name in names}),
    )


def _label(name: str) -> str:
    return name.replace("_v", "(v)").replace("_", " ")


def _draw_cuts(panel: Axes, result: Result) -> tuple[float, float]:
    cuts = result.summary["config"]["position_cut"], result.summary["config"]["velocity_cut"]
    panel.axvline(cuts[0], color=GREY, linewidth=0.8)
    panel.axhline(cuts[1], color=GREY, linewidth=0.8)
    return cuts


def _regions(result: Result) -> Figure:
    figure, axes = panels("The state space and its four regions", columns=3)
    titles = ("Figure 1: uniform", "Figure 1: partitioned", "Figure 2: training starts")
    axes[0].text(np.mean(BOX[:2]), 0, r"$\theta$", ha="center", va="center", fontsize=18)
    _draw_cuts(axes[1], result)
    z_cut, v_cut = _draw_cuts(axes[2], result)
    for region, (colour, marker) in enumerate(
        zip((BLUE, ORANGE, GREEN, PINK), "os^D", strict=True)
    ):
        centre = (BOX[region % 2] + z_cut) / 2, (BOX[2 + region // 2] + v_cut) / 2
        axes[1].text(
            *centre, rf"$\theta^{region}$", color=colour, ha="center", va="center", fontsize=18
        )
        starts = result.arrays["train_starts"][result.arrays["train_region"] == region]
        axes[2].scatter(*starts.T, s=14, color=colour, marker=marker)
    for panel, title in zip(axes, titles, strict=True):
        label_state_space(panel, title)
    return figure


def _closed_loops(
    top: Axes, bottom: Axes, result: Result, names: tuple[str, ...], rank: int
) -> str:
    """Position and input over time. Gives the start, in words.

    Starts are ranked by the optimum's time, longest first: from an easy one every policy is alike.
    """
    ranked = np.argsort(-result.arrays["optimum_steps"][: len(result.arrays["uniform_path"])])
    start = ranked[min(rank, len(ranked) - 1)]
    for name in names:
        path, inputs = result.arrays[f"{name}_path"][start], result.arrays[f"{name}_inputs"][start]
        steps = np.count_nonzero(inputs)
        style: dict[str, Any] = {"color": _COLOURS[name], "linestyle": _LINES[name]}
        top.plot(path[: steps + 1, 0], label=f"{name}: {steps} steps", **style)
        # A random policy may chatter, and must not hide the others.
        weight: Any = {"linewidth": 0.5, "zorder": 0} if name == "random" else {"linewidth": 1.5}
        bottom.stairs(inputs[:steps], baseline=None, **weight, **style)
    best = result.arrays["optimum_steps"][start]
    top.axvline(best, color=GREEN, linewidth=1, label=f"optimum: {best} steps")
    top.set_xlim(0, 1.2 * max(np.count_nonzero(result.arrays["uniform_inputs"][start]), best, 1))
    top.set(xlabel="time (steps)", ylabel=POSITION, ylim=(-1.25, 1.3), yticks=[-1.2, -0.5, 0, 0.5])
    bottom.set(xlabel="time (steps)", ylabel="input u", yticks=[-1, 0, 1], xlim=top.get_xlim())
    top.legend(loc="upper left", ncols=2, frameon=True, edgecolor="none", framealpha=1)
    return "from z = {:.2f}, v = {:.3f}".format(*path[0])


def _trained_and_random(result: Result) -> Figure:
    figure, axes = panels("A trained theta against a random one", columns=2)
    start = _closed_loops(axes[0], axes[1], result, ("uniform", "random"), 0)
    axes[0].set_title(f"Figure 3: {start}")
    axes[1].set_title("Figure 4: their inputs")
    return figure


def _test_loops(result: Result) -> Figure:
    figure, axes = panels("Closed loops from test starts", columns=2, rows=2)
    for column, name in enumerate(("Figure 7", "Figure 8")):
        policies = ("uniform", "latched", "switching")
        start = _closed_loops(axes[column], axes[column + 2], result, policies, column + 1)
        axes[column].set_title(f"{name}: {start}")
    return figure


def _portraits(result: Result) -> Figure:
    figure, axes = panels(
        f"Paths from {len(result.arrays['uniform_path'])} test starts (x)", columns=3
    )
    titles = {"latched": "Figure 9", "switching": "Figure 9", "uniform": "Figure 10"}
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        paths = result.arrays[f"{name}_path"]
        _draw_cuts(panel, result)
        panel.plot(*paths.T, color=_COLOURS[name], linewidth=0.5)
        panel.plot(*paths[:, 0].T, "x", color=BLACK, markersize=4)
        label_state_space(panel, f"{title}: {name}")
    return figure


def _comparison(result: Result) -> Figure:
    figure, axes = panels(
        "Each policy minus the uniform one, start by start, with 95% intervals", columns=2
    )
    policies = dict(result.summary["findings"]["policies"])
    del policies["uniform"]
    for place, (name, found) in enumerate(policies.items()):
        for panel, gaps in zip(axes, ([found["against_uniform"]], found["by_region"]), strict=True):
            value, low, high = np.array([list(gap.values()) for gap in gaps], float).T
            places = np.arange(len(gaps)) + 0.12 * (place - (len(policies) - 1) / 2)
            panel.errorbar(
                places,
                value,
                [value - low, high - value],
                fmt="osD^v*"[place],
                markersize=4,
                color=_COLOURS[name],
                label=_label(name),
            )
    for panel, names in zip(axes, (["all"], _REGIONS), strict=True):
        panel.axhline(0, color=GREY, linewidth=0.8)
        panel.set_xticks(range(len(names)), names)
        panel.set(xlabel="test starts", ylabel="difference in time to the goal (steps)")
    axes[0].legend(loc="center left")
    return figure
