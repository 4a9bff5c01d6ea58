"""The cart-pole page's Figures 3 to 7 and its Table 3."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from jaxctl.papers.cart_pole.plots.balancing import learning_profile, phase_plots, reached_by
from jaxctl.results.plots.style import heat_map, panels
from jaxctl.results.result import Result


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "learning_profile.png", _own_profile(result)
    captions = ("Figure 5", "Figure 6", "Figure 7")
    yield (
        "figures5to7_phase_plots.png",
        phase_plots("The best table", result.arrays["path"], captions),
    )
    if "page" in result.summary["findings"]:
        yield "figures3and4_learning_profiles.png", _page_profiles(result)
        yield "table3_map.png", _map(result)


def _own_profile(result: Result) -> Figure:
    config, found = result.summary["config"], result.summary["findings"]["agents"]
    title = f"Tabular Q-learning: {found['restarts']:,} agents, {config['preset']} preset"
    figure, axes = panels(title, columns=2)
    steps, trials = result.arrays["trial_steps"], result.arrays["trials_to_success"]
    learning_profile(axes[0], steps, config["success_steps"], found["trials_per_point"])
    reached_by(axes[1], np.where(trials > 0, trials, result.arrays["trials"]), trials > 0, "trial")
    axes[1].set_title(f"have balanced {config['success_steps']:,} steps while learning")
    return figure


def _page_profiles(result: Result) -> Figure:
    figure, axes = panels("The page's learner, with a discount of 0.85", columns=2)
    captions = {
        "fixed": "Figure 3: fixed start, rate 0.2 (page: 186 trials)",
        "random": "Figure 4: random starts, rate 0.5 (page: 146 trials)",
    }
    for panel, (start, caption) in zip(axes, captions.items(), strict=True):
        steps = result.arrays[f"page_{start}_trial_steps"]
        learning_profile(panel, steps, result.summary["config"]["success_steps"])
        panel.set_title(caption)
    return figure


def _map(result: Result) -> Figure:
    restarts = result.arrays["map_trials_to_success"].shape[-1]
    title = f"Table 3: the page's learner, {restarts} agents a cell, with 95% intervals"
    figure, axes = panels(title, columns=2)
    steps = result.summary["findings"]["page"]["max_steps"]
    _map_panel(axes[0], result, "succeeded", 100, Normalize(0, 100))
    _map_panel(axes[1], result, "trials", 1, LogNorm(30, 2000))
    axes[0].set_title(f"succeed within 2,000 trials and {steps:,} steps (%)")
    axes[1].set_title("median trials of those that succeed")
    return figure


def _map_panel(panel: Axes, result: Result, name: str, factor: int, norm: Normalize) -> None:
    cells = result.summary["findings"]["page"]["map"]
    value, low, high = (
        factor * np.array([[cell[name][part] for cell in row] for row in cells], float)
        for part in ("value", "low", "high")
    )
    texts = np.vectorize("{:.0f}\n{:.0f}-{:.0f}".format)(value, low, high)
    rates, discounts = result.arrays["map_learning_rate"], result.arrays["map_discount"]
    heat_map(panel, value, discounts, rates, norm, np.where(np.isnan(value), "none", texts))
    panel.set(xlabel="discount", ylabel="learning rate")
