"""The yardstick of every Mountain Car table: the optimal policy, from value iteration.

Solving takes seconds, so the package carries the answer as a table of inputs.
`python -m jaxctl.papers.mountain_car.optimum` writes it anew, and a test checks it.
"""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.backend import gather
from jaxctl.core.mesh import Mesh
from jaxctl.core.trees import cast_reals
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.engine.evaluate import trajectories
from jaxctl.engine.rollout import run_tile
from jaxctl.engine.tiling import Tiling
from jaxctl.planning.value_iteration import value_iteration
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.base import Policy
from jaxctl.results.result import read_arrays

POINTS = 1024
_TABLES = Path(__file__).with_name("optimum.npz")
_MESH = Mesh(*MountainCar().bounds, (POINTS, POINTS))
_TILING = Tiling(policies=1, starts=1280, burst=10, unroll=1)


class _Inputs(Policy):
    def act(self, observation: Any) -> Array:
        return gather(self.theta, _MESH.index(observation)).astype(jnp.float32)


def lattice(points: int) -> np.ndarray:
    """The centres of points x points equal cells of the state box, position changing fastest."""
    low, high = np.array(MountainCar().bounds)
    shares = (np.indices((points, points))[::-1].reshape(2, -1).T + 0.5) / points
    return low + shares * (high - low)


def solve(dynamics: Any) -> np.ndarray:
    """The optimal input in each cell, as [velocity, position]."""
    car = MountainCar(dynamics)
    inputs = trajectories(car, value_iteration(car, POINTS), lattice(POINTS), 1).inputs
    return np.asarray(inputs, np.int8).reshape(POINTS, POINTS)


@functools.cache
def optimal_inputs(dynamics: str) -> np.ndarray:
    return read_arrays(_TABLES)[dynamics]


def optimal_policy(dynamics: str) -> Policy:
    return _Inputs(optimal_inputs(dynamics).ravel())


@functools.partial(jax.jit, static_argnames="horizon")
def _steps(car: MountainCar, inputs: Array, starts: Array, horizon: int) -> Array:
    used = jnp.ones(_TILING.width, bool)
    return run_tile(
        ClosedLoop(car, _Inputs(inputs)), {}, starts.T, None, used, horizon, _TILING
    ).steps


def optimal_steps(dynamics: Any, starts: np.ndarray, horizon: int) -> np.ndarray:
    """The optimal policy's steps from each start. One small compile serves any number of them."""
    car = cast_reals(MountainCar(dynamics), starts.dtype)
    inputs, width = jax.device_put(optimal_inputs(dynamics).ravel()), _TILING.width
    tiles = [
        np.resize(starts[first : first + width], (width, 2))
        for first in range(0, len(starts), width)
    ]
    return np.concatenate([_steps(car, inputs, tile, horizon) for tile in tiles])[: len(starts)]


if __name__ == "__main__":
    np.savez_compressed(_TABLES, paper=solve("paper"), gymnasium=solve("gymnasium"))
