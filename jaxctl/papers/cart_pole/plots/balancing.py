"""Panels that the cart-pole figures and the demo share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxctl.results.colours import BLACK, BLUE, GREY
from jaxctl.results.plots.style import panels

LABELS = (
    "cart position (m)",
    "cart velocity (m/s)",
    "pole angle (rad)",
    "pole angular velocity (rad/s)",
)
# The page's Figures 5, 6 and 7, as pairs of state variables.
PHASE_PLANES = ((2, 3), (0, 1), (0, 2))


def phase_plots(title: str, path: np.ndarray, captions: Sequence[str] = ("", "", "")) -> Figure:
    figure, axes = panels(f"{title}: {len(path) - 1:,} steps from a fresh start", columns=3)
    for panel, (across, up), caption in zip(axes, PHASE_PLANES, captions, strict=True):
        panel.plot(path[:, across], path[:, up], color=BLUE, linewidth=0.4)
        panel.set(xlabel=LABELS[across], ylabel=LABELS[up], title=caption)
        panel.locator_params(nbins=6)
    return figure


def longest_so_far(steps: np.ndarray, per_point: int) -> tuple[np.ndarray, np.ndarray]:
    """The trials, and at each the agents' 10th, 50th and 90th percentile of the longest so far.

    Agents stop at different trials, but this is defined for all of them.
    """
    used = max(int((steps > 0).any(0).sum()), 1)
    longest = np.maximum(np.maximum.accumulate(steps[:, :used], axis=1), 1)
    return np.arange(1, used + 1) * per_point, np.percentile(longest, [10, 50, 90], axis=0)


def learning_profile(panel: Axes, steps: np.ndarray, success: int, per_point: int = 1) -> None:
    """From steps[agents, points], where 0 stands for a trial that was not finished."""
    trials, (low, median, high) = longest_so_far(steps, per_point)
    first = np.where(steps[0] > 0, steps[0], np.nan)[: len(trials)]
    each = "each trial" if per_point == 1 else f"longest of each {per_point}"
    panel.plot(trials, first, color=GREY, linewidth=0.6, label=f"first agent, {each}")
    panel.plot(trials, median, color=BLUE, label="longest so far, median")
    if len(steps) > 1:
        panel.fill_between(trials, low, high, color=BLUE, alpha=0.2, lw=0, label="10% to 90%")
    panel.axhline(success, color=BLACK, linestyle=":", linewidth=1)
    panel.set(xlabel="trial", ylabel="time balanced (steps)", xscale="log", yscale="log")
    panel.set_ylim(1, 3 * success)
    panel.legend(loc="upper left", bbox_to_anchor=(0, 0.93))


def reached_by(panel: Axes, effort: np.ndarray, reached: np.ndarray, label: str) -> None:
    """The share of all agents that have `reached` their aim within a given effort."""
    ordered = np.sort(effort[reached])
    shares = 100 * np.arange(len(ordered) + 1) / len(effort)
    ends = np.concatenate([[0], ordered, [max(effort.max(), 1)]])
    panel.plot(ends, np.append(shares, shares[-1]), color=BLUE, drawstyle="steps-post")
    panel.set(xlabel=label, ylabel="agents (%)", ylim=(-2, 102))
