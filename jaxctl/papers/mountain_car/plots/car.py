"""Panels over Mountain Car's state space."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxctl.results.plots.style import gallery

POSITION, VELOCITY = "position z", "velocity v (per step)"
BOX = (-1.2, 0.5, -0.07, 0.07)
_MOST_REGRET = 10


def label_state_space(panel: Axes, title: str) -> None:
    panel.set(xlabel=POSITION, ylabel=VELOCITY, xlim=BOX[:2], ylim=BOX[2:], title=title)
    panel.locator_params(nbins=6)


def regret_maps(maps: dict[str, np.ndarray]) -> Figure:
    figure, axes = gallery("Regret: steps more than the optimum takes, from each start", len(maps))
    for panel, (name, regret) in zip(axes, maps.items(), strict=True):
        image = panel.imshow(
            regret, origin="lower", extent=BOX, aspect="auto", vmin=0, vmax=_MOST_REGRET
        )
        label_state_space(panel, f"{name}: mean {regret.mean():.2f}")
    figure.colorbar(
        image, ax=list(axes), label="regret (steps)", extend="max", fraction=0.04, pad=0.02
    )
    return figure
