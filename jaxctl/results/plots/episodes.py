"""A policy at work: its states and inputs against time, from a few starts."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxctl.core.fields import resolve
from jaxctl.core.ranges import require_count
from jaxctl.engine.evaluate import Trajectories, draw_starts, trajectories
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_names, input_ranges
from jaxctl.policies.base import Policy
from jaxctl.results.colours import COLOURS, GREY

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STARTS, _MOST_STARTS = 4, 1000
_MOST_STATES, _MOST_INPUTS = 24, 8
# Inches, for one panel with the gaps beside it.
_WIDTH, _HEIGHT = 4.7, 1.35


def plot_episodes(
    plant: Plant | str,
    policy: Policy | str,
    starts: int | ArrayLike = _STARTS,
    horizon: int = 200,
    seed: ArrayLike = 0,
) -> "Figure":
    """A Matplotlib figure of each state and input against time, as `policy` drives `plant`.

    `starts` is a number of random starts, or the starts themselves as rows. An episode lasts at
    most `horizon` steps. `seed` decides the random starts and any noise. Dashed lines are the
    input's limits, and a dot marks where the plant ended an episode.

    >>> figure = jaxctl.plot_episodes("mountain_car", jaxctl.EnergyPolicy((1, 0)))
    >>> [panel.get_ylabel() for panel in figure.axes]
    ['position', 'velocity', 'input']
    """
    plant, policy = resolve("plant", plant, Plant), resolve("policy", policy, Policy)
    return figure_of(plant, policy, simulate(plant, policy, horizon, starts, seed))


def simulate(
    plant: Plant, policy: Policy, horizon: int, starts: Any = _STARTS, seed: ArrayLike = 0
) -> Trajectories:
    if not hasattr(starts, "__len__"):
        require_count("starts", starts, _MOST_STARTS)
        starts = draw_starts(plant, starts, seed)
    return jax.device_get(trajectories(plant, policy, starts, horizon, seed))


def figure_of(plant: Plant, policy: Policy, paths: Trajectories) -> "Figure":
    # Importing Matplotlib is slow, so it waits until a figure is wanted.
    import matplotlib

    from jaxctl.results.plots.style import SETTINGS, tick_text

    states = _drawable(paths.states)
    inputs = _drawable(paths.inputs).reshape(*paths.inputs.shape[:2], -1)
    # A wrapper's own variables come last, and are only random constants or copies of the input.
    count, inner = inputs.shape[-1], plant.unwrapped
    state_names = inner.variable_names[:_MOST_STATES]
    actions = plant.actions if plant.declares_actions else None
    numbered = [f"input {k}" if count > 1 else "input" for k in range(count)]
    named = () if actions is None else input_names(actions)
    names = [*state_names, *(named or numbered)[:_MOST_INPUTS]]
    title = f"{type(policy).__name__} on {type(inner).__name__}"
    if len(names) < inner.state_size + count:
        title += f": {len(names)} of {inner.state_size + count} states and inputs"
    with matplotlib.rc_context(SETTINGS):
        labels = [tick_text(textwrap.fill(name.replace("_", " "), 16)) for name in names]
        figure, axes = _layout(title, labels, len(states))
        state_axes, input_axes = axes[: len(state_names)], axes[len(state_names) :]
        totals = zip(*(column.tolist() for column in paths.episodes), strict=True)
        for number, (cost, steps, done) in enumerate(totals):
            look: Any = {"color": COLOURS[number % len(COLOURS)], "linewidth": 1}
            end: Any = {"marker": "o", "markersize": 4, "markevery": [-1]} if done else {}
            outcome = "diverged" if math.isnan(cost) else f"cost {cost:.4g}"
            label = f"{outcome} in {steps:,} step{'s' * (steps != 1)}"
            for panel, values in zip(state_axes, states[number, : steps + 1].T, strict=False):
                panel.plot(values, label=label, **look, **end)
            for panel, values in zip(input_axes, inputs[number, :steps].T, strict=False):
                # An input holds until the next step.
                held = np.append(values, values[-1:])
                panel.plot(held, drawstyle="steps-post", alpha=0.7, **look)
        limits = [] if actions is None else input_ranges(actions)
        for panel, ends in zip(input_axes, limits, strict=False):
            for limit in filter(math.isfinite, map(float, ends)):
                panel.axhline(limit, color=GREY, linestyle="--", linewidth=0.8, zorder=1)
        # Beyond that, colours repeat and would name no one episode.
        if len(states) <= len(COLOURS):
            figure.legend(handles=list(axes[0].lines), loc="lower center", ncols=2)
    return figure


def _drawable(values: Any) -> Float[np.ndarray, "*shape"]:
    """Matplotlib leaves NaN out, but cannot scale an axis to infinity."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < 1e300, values, np.nan)


def _layout(title: str, names: list[str], episodes: int) -> tuple["Figure", list[Any]]:
    """Panels down each column in turn. Margins are fixed: fitting them would draw it twice."""
    from matplotlib.figure import Figure

    columns = math.ceil(math.sqrt(len(names) / 5))
    rows = math.ceil(len(names) / columns)
    below = 0.6 + 0.2 * math.ceil(episodes / 2) * (episodes <= len(COLOURS))
    width, height = max(_WIDTH * columns, 7.5), _HEIGHT * rows + below + 0.45
    figure = Figure(figsize=(width, height))
    figure.suptitle(title, y=1 - 0.1 / height, fontsize=11)
    margins = {"left": 1.15 / width, "right": 1 - 0.25 / width, "bottom": below / height}
    grid = figure.add_gridspec(rows, columns, top=1 - 0.45 / height, wspace=0.3, **margins)
    axes: list[Any] = []
    for place, name in enumerate(names):
        panel = figure.add_subplot(
            grid[place % rows, place // rows], sharex=axes[0] if axes else None
        )
        last = (place + 1) % rows == 0 or place + 1 == len(names)
        panel.set(ylabel=name, xlabel="time (steps)" * last)
        panel.tick_params(labelbottom=last)
        panel.locator_params(axis="y", nbins=3)
        panel.locator_params(axis="x", nbins=5, integer=True)
        axes.append(panel)
    return figure, axes
