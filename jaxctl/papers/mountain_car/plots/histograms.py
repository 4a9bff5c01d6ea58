"""The Mountain Car paper's Figures 5 and 6, and the learning curves behind them."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxctl.results.colours import BLACK, BLUE, GREEN, ORANGE
from jaxctl.results.plots.style import panels
from jaxctl.results.result import Result

_COLOURS = {"uniform": BLUE, "partitioned": ORANGE}
_COST = "mean time to the goal (steps)"


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "figure5_uniform.png", _histograms(result, "uniform", "Figure 5")
    yield "figure6_partitioned.png", _histograms(result, "partitioned", "Figure 6")
    yield "learning_curves.png", _learning_curves(result)


def _histograms(result: Result, policy: str, label: str) -> Figure:
    preset = result.summary["config"]["preset"]
    figure, axes = panels(f"{label}: {policy} policy after qSGD ({preset} preset)", columns=2)
    for panel, starts, suffix in zip(
        axes, ("training", "held_out"), ("", "_held_out"), strict=True
    ):
        found = result.summary["findings"]
        # The two figures share their bins, so that they can be compared by eye.
        everything = [result.arrays[f"{name}{suffix}_cost"] for name in _COLOURS]
        everything += [np.array([found[name][starts]["sign_v"]]) for name in _COLOURS]
        edges = np.histogram_bin_edges(_finite(np.concatenate(everything).astype(float)), 30)
        costs = result.arrays[f"{policy}{suffix}_cost"]
        counts, _ = np.histogram(_finite(costs), edges)
        panel.stairs(
            counts, edges, fill=True, color=_COLOURS[policy], label=f"{len(costs):,} policies"
        )
        reach = panel.get_xlim()
        _mark_baseline(panel, found[policy][starts], vertical=True)
        # Drawn to scale, a distant optimum would squeeze the histogram into one bar.
        if edges[0] - found[policy][starts]["optimum"] > edges[-1] - edges[0]:
            panel.set_xlim(reach[0] - (edges[1] - edges[0]), edges[-1] + (edges[1] - edges[0]))
            panel.lines[-1].set_label(f"{panel.lines[-1].get_label()}, off to the left")
        panel.set(xlabel=_COST, ylabel="policies", ylim=(0, 1.35 * counts.max(initial=1)))
        panel.set_title(_caption(starts, found[policy][starts]))
        panel.locator_params(nbins=6)
        panel.legend(
            loc="upper center",
            ncols=2,
            columnspacing=0.8,
            handlelength=1.3,
            frameon=True,
            edgecolor="none",
            framealpha=1,
        )
    return figure


def _caption(starts: str, found: dict) -> str:
    parts = [f"{starts.replace('_', '-')} starts"]
    if found["median"] is not None:
        parts.append(f"median {found['median']:.2f}")
    if found["stuck_share"] is not None:
        parts.append(f"{found['stuck_share']:.1%} stuck")
    if found["diverged"]:
        parts.append(f"{found['diverged']} NaN")
    return ", ".join(parts)


def _learning_curves(result: Result) -> Figure:
    figure, axes = panels("Learning curves on the training starts", columns=2, sharey=True)
    iterations = result.arrays["history_iteration"]
    for panel, (policy, colour) in zip(axes, _COLOURS.items(), strict=True):
        costs = result.arrays[f"{policy}_history_cost"]
        # A diverged restart counts as never arriving.
        costs = np.nan_to_num(costs, nan=result.summary["config"]["horizon"])
        low, median, high = np.percentile(costs, [5, 50, 95], axis=0)
        panel.fill_between(iterations, low, high, color=colour, alpha=0.25, lw=0, label="5% to 95%")
        panel.plot(iterations, median, color=colour, label="median")
        _mark_baseline(panel, result.summary["findings"][policy]["training"], False)
        panel.set(xlabel="qSGD iteration", title=f"first {len(costs)} {policy} policies")
        panel.locator_params(nbins=6)
        panel.legend(loc="upper right")
    axes[0].set(ylabel=_COST, ylim=(0, 1.3 * result.summary["config"]["horizon"]))
    return figure


def _mark_baseline(panel: Axes, found: dict, vertical: bool) -> None:
    draw = panel.axvline if vertical else panel.axhline
    for key, label, colour, line in (
        ("sign_v", "sign(v)", BLACK, "--"),
        ("optimum", "optimum", GREEN, "-"),
    ):
        draw(
            found[key],
            color=colour,
            linestyle=line,
            linewidth=1,
            label=f"{label}: {found[key]:.2f}",
        )


def _finite(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values)]
