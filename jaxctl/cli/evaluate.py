"""Run a saved run's best policy from each start in a file."""

import csv
import math
import sys
from pathlib import Path

import jax
import numpy as np

from jaxctl.cli.saved import SavedRunFlags
from jaxctl.core.fields import setting
from jaxctl.core.ranges import MAX_HORIZON, MAX_SEED
from jaxctl.core.trees import round_up
from jaxctl.engine.evaluate import evaluate
from jaxctl.engine.progress import Bar
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.plants.cart_pole import CartPole
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.results.starts_file import load_starts

_CHUNK_STEPS = 5e8


class Config(SavedRunFlags):
    starts: Path = setting(help=".npy, or CSV with the state's columns", flag=True)
    horizon: int | None = setting(
        None, "steps after which an episode is cut off; by default, the run's", most=MAX_HORIZON
    )
    seed: int = setting(0, "decides a noisy plant's noise", least=0, most=MAX_SEED)


def main(config: Config) -> None:
    plant, policy, horizon = config.controller()
    starts, dtype = load_starts(config.starts, plant), jax.tree.leaves(policy.theta)[0].dtype
    horizon, wave = config.horizon or horizon, CPU_WIDTH * jax.local_device_count()
    chunks = math.ceil(len(starts) / max(_CHUNK_STEPS / horizon, wave))
    size = len(starts) if chunks == 1 else round_up(math.ceil(len(starts) / chunks), wave)
    # The two sources' plants cost what their steps and ends say.
    costed = type(plant).cost not in (MountainCar.cost, CartPole.cost)
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow([*plant.unwrapped.variable_names, "steps", "done", *["cost"] * costed])
    with jax.enable_x64(dtype == np.float64), Bar(len(starts)) as bar:
        for first in range(0, len(starts), size):
            rows = starts[first : first + size]
            padded = np.resize(rows, (size, rows.shape[1])).astype(dtype)
            episodes = evaluate(plant, policy, padded, horizon, seed=config.seed, first_row=first)
            cost, steps, done = (np.asarray(column).tolist() for column in episodes)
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
            bar.show(first + len(rows))
