"""A saved run's best policy as a GIF."""

import dataclasses
from pathlib import Path

import jax
import numpy as np

from jaxctl.engine.evaluate import draw_starts, trajectories
from jaxctl.engine.randomness import MAX_SEED
from jaxctl.errors import InputError, require_count
from jaxctl.experiments.config import option
from jaxctl.experiments.controller import SavedRunConfig
from jaxctl.results.gif import write_gif
from jaxctl.results.result import ANIMATION
from jaxctl.results.starts_file import load_starts

_DEFAULT_STEPS, _MOST_STEPS, _DRAWN_STARTS = 500, 100_000, 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(SavedRunConfig):
    out: Path | None = option(None, "the file to write (default: policy.gif in the folder)")
    starts: Path | None = option(None, "a starts file, whose first row is used")
    horizon: int | None = option(None, "steps to show (default: the run's, up to 500)")
    seed: int = option(0, "without --starts, the longest of 16 episodes from this seed is shown")
    overwrite: bool = option(False, "replace the file if it exists")


def main(config: Config) -> None:
    plant, policy, horizon = config.controller()
    horizon = min(horizon, _DEFAULT_STEPS) if config.horizon is None else config.horizon
    require_count("--horizon", horizon, _MOST_STEPS)
    require_count("--seed", config.seed, MAX_SEED, least=0)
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
    write_gif(out, plant, paths.states[longest, : paths.episodes.steps[longest] + 1])
    print(f"Drew {paths.episodes.steps[longest]:,} steps in {out}")
