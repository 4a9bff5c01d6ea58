"""A saved run's best policy as a GIF."""

from pathlib import Path

import jax
import numpy as np

from jaxctl.cli.saved import SavedRunFlags
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.ranges import MAX_SEED
from jaxctl.engine.evaluate import draw_starts, trajectories
from jaxctl.results.folder import write_run_file
from jaxctl.results.gif import write_gif
from jaxctl.results.result import ANIMATION, write_whole
from jaxctl.results.starts_file import load_starts

_DEFAULT_STEPS, _DRAWN_STARTS = 500, 16


class Config(SavedRunFlags):
    out: Path | None = setting(None, "the file to write; by default, policy.gif in the folder")
    starts: Path | None = setting(None, "a starts file, whose first row is used")
    horizon: int | None = setting(
        None, "steps to show; by default, the run's, up to 500", most=100_000
    )
    seed: int = setting(
        0,
        "without --starts, the longest of 16 episodes from this seed is shown",
        least=0,
        most=MAX_SEED,
    )
    overwrite: bool = setting(False, "replace the file if it exists")


def main(config: Config) -> None:
    plant, policy, horizon = config.controller()
    horizon = min(horizon, _DEFAULT_STEPS) if config.horizon is None else config.horizon
    out = config.out or config.folder / ANIMATION
    if out.is_dir() or not out.parent.is_dir():
        raise InputError(f"cannot write {out}: --out must name a file in a folder that exists")
    if out.exists() and not config.overwrite:
        raise InputError(f"{out} exists; choose another --out, or --overwrite")
    if config.starts is None:
        starts = np.asarray(draw_starts(plant, _DRAWN_STARTS, config.seed))
    else:
        starts = load_starts(config.starts, plant)[:1]
    paths = jax.device_get(trajectories(plant, policy, starts, horizon, config.seed))
    longest = np.argmax(paths.episodes.steps)
    if np.isnan(paths.episodes.cost[longest]):
        raise InputError("the episode diverged, so there is nothing to draw")
    with write_whole(out) if config.out else write_run_file(config.folder, ANIMATION) as file:
        write_gif(file, plant, paths.states[longest, : paths.episodes.steps[longest] + 1])
    print(f"Drew {paths.episodes.steps[longest]:,} steps in {out}")
