"""How the Elman networks learned, and how the best one balances."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from jaxctl.papers.cart_pole.plots.balancing import learning_profile, phase_plots, reached_by
from jaxctl.results.colours import BLUE, ORANGE
from jaxctl.results.plots.style import panels
from jaxctl.results.result import Result


def figures(result: Result) -> Iterator[tuple[str, Figure]]:
    yield "learning.png", _learning(result)
    yield "phase_plots.png", phase_plots("The best network", result.arrays["path"])


def _learning(result: Result) -> Figure:
    config, arrays = result.summary["config"], result.arrays
    title = f"Elman networks: {config['restarts']:,} agents, {config['preset']} preset"
    figure, axes = panels(title, columns=3)
    per_point = result.summary["findings"]["agents"]["trials_per_point"]
    learning_profile(axes[0], arrays["trial_steps"], config["success_steps"], per_point)
    axes[0].set_title("while learning" + (", with exploration" if config["exploration"] else ""))
    reached_by(
        axes[1], arrays["learning_steps"] / 1e3, arrays["balanced"], "learning (1,000 steps)"
    )
    axes[1].set_title(f"have a policy that balances {config['success_steps']:,} steps")
    for name, label, colour in (("", "Elman", BLUE), ("control_", "no memory", ORANGE)):
        if f"{name}best_steps" in arrays:
            lasted = np.maximum(np.sort(arrays[f"{name}best_steps"]), 1)
            alive = 100 * (1 - np.arange(len(lasted)) / len(lasted))
            # Those that balanced were stopped, and did not fall.
            kept = np.searchsorted(lasted, config["success_steps"]) + 1
            lasted, alive = lasted[:kept], alive[:kept]
            axes[2].step([1, *lasted], [100, *alive], where="pre", color=colour, label=label)
    axes[2].set(xlabel="time (steps)", ylabel="still balancing (%)", xscale="log", ylim=(-2, 102))
    axes[2].set_title("kept policies, from a fresh start")
    axes[2].legend(loc="lower left")
    return figure
