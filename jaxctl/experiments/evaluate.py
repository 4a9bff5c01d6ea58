"""Run a saved run's best policy from each start in a file."""

import csv
import dataclasses
import math
import sys
from pathlib import Path

import jax
import numpy as np

from jaxctl.engine.chunks import chunk_size, progress_bar
from jaxctl.engine.evaluate import evaluate
from jaxctl.engine.rollout import MAX_HORIZON
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.errors import require_count
from jaxctl.experiments.config import option
from jaxctl.experiments.controller import SavedRunConfig
from jaxctl.plants.cart_pole import CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.starts_file import load_starts

_CHUNK_STEPS = 5e8


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(SavedRunConfig):
    starts: Path = option(dataclasses.MISSING, ".npy, or CSV with the state's columns", flag=True)
    horizon: int | None = option(
        None, "steps after which an episode is cut off (default: the run's)"
    )


def main(config: Config) -> None:
    plant, policy, horizon = config.controller()
    if config.horizon is not None:
        require_count("--horizon", config.horizon, MAX_HORIZON)
        horizon = config.horizon
    starts, dtype = load_starts(config.starts, plant), jax.tree.leaves(policy.theta)[0].dtype
    size = chunk_size(len(starts), _CHUNK_STEPS / horizon, CPU_WIDTH * jax.local_device_count())
    # The two sources' plants cost what their steps and ends say.
    costed = not isinstance(plant, MountainCar | CartPole)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow([*plant.variable_names, "steps", "done", *["cost"] * costed])
    with jax.enable_x64(dtype == np.float64), progress_bar(len(starts), "starts") as bar:
        for first in range(0, len(starts), size):
            rows = starts[first : first + size]
            padded = np.resize(rows, (size, rows.shape[1])).astype(dtype)
            cost, steps, done = (
                np.asarray(a).tolist() for a in evaluate(plant, policy, padded, horizon, seed=first)
            )
            # A diverged episode has no length: its count would read as a perfect balance.
            lengths = [
                "nan" if math.isnan(total) else count
                for total, count in zip(cost, steps, strict=True)
            ]
            table.writerows(
                [*row, *end]
                for row, *end in zip(
                    rows.tolist(), lengths, map(int, done), *[cost] * costed, strict=False
                )
            )
            bar.update(len(rows))
