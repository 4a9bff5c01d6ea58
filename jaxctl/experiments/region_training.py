"""The paper's uniform and partitioned training, as one compiled call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxctl.engine.counter import Counter
from jaxctl.engine.devices import replicate
from jaxctl.engine.evaluate import as_starts
from jaxctl.engine.objectives import StartSets, rollout_cost
from jaxctl.engine.randomness import as_word
from jaxctl.engine.search import MAX_ITERATIONS, MAX_RESTARTS, Rows, SearchLearner, search_rows
from jaxctl.errors import InputError, require_count
from jaxctl.experiments.regions import QUADRANTS, REGIONS, require_every_region
from jaxctl.grid import Grid
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.policies.energy import EnergyPolicy
from jaxctl.struct import cast_reals

_PAPER_CAR = MountainCar()
_MOST_RECORDS = 1001


class Histograms(NamedTuple):
    """R restarts give R uniform policies and R/4 partitioned ones. Costs are the training ones."""

    uniform_theta: Float[Array, "R 2"]
    uniform_cost: Float[Array, " R"]
    partitioned_theta: Float[Array, "R/4 4 2"]
    partitioned_cost: Float[Array, " R/4"]
    """The mean of the four regions' costs."""
    partitioned_region_cost: Float[Array, "R/4 4"]
    uniform_history_theta: Float[Array, "H records 2"]
    """Theta after each of `history_iterations`, for the first H = min(R, `history`) restarts."""
    partitioned_history_theta: Float[Array, "H/4 4 records 2"]
    live_steps: Counter
    """[R/4, 8]: for each partitioned policy, its four restarts' and four uniform restarts'."""


def history_iterations(iterations: int) -> np.ndarray:
    """Every iteration up to 1,000; past that, 1,001 evenly spaced ones."""
    return np.linspace(0, iterations, min(iterations + 1, _MOST_RECORDS)).round().astype(np.int32)


def require_shareable(name: str, restarts: int) -> None:
    if restarts % REGIONS:
        lower = restarts - restarts % REGIONS
        nearest = f"{lower} or {lower + REGIONS}" if lower else str(REGIONS)
        raise InputError(f"four regions cannot share {name} {restarts}; use {nearest}")


def train_histograms(
    learner: SearchLearner,
    starts: ArrayLike,
    restarts: int = 800,
    seed: ArrayLike = 0,
    *,
    iterations: int = 50,
    horizon: int = 500,
    plant: MountainCar = _PAPER_CAR,
    grid: Grid = QUADRANTS,
    first_restart: ArrayLike = 0,
    history: int = 128,
) -> Histograms:
    """Train energy policies the paper's two ways, in one jitted call.

    Each uniform restart trains on all of `starts[K, 2]`. The partitioned restarts are shared
    among the grid's four regions, and each trains on its own region's starts alone.
    """
    require_count("restarts", restarts, MAX_RESTARTS)
    require_count("iterations", iterations, MAX_ITERATIONS, least=0)
    require_count("history", history, MAX_RESTARTS, least=0)
    require_shareable("restarts", restarts)
    if isinstance(first_restart, int):
        require_shareable("first_restart", first_restart)
    if grid.shape != (2, 2):
        raise InputError(f"the grid must have one cut on each axis, not {grid.shape} cells")
    rows = as_starts(plant, starts)
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((rows, grid))):
        require_every_region(np.asarray(rows), grid)
    words = as_word("seed", seed), as_word("first_restart", first_restart, 2 * MAX_RESTARTS)
    arguments = replicate((*cast_reals((learner, plant, grid, rows), rows.dtype), *words))
    return _train(*arguments, restarts, iterations, horizon, min(history, restarts))


def _start_sets(starts: Float[Array, "starts 2"], grid: Grid) -> StartSets:
    """The four regions' starts, and then all of them."""
    sets = jnp.arange(REGIONS + 1)[:, None]
    member = (jax.vmap(grid.index)(starts) == sets) | (sets == REGIONS)
    members_first = jnp.argsort(~member, axis=1, stable=True)
    return StartSets(starts[members_first], member.sum(1, dtype=jnp.int32))


@functools.partial(jax.jit, static_argnums=(6, 7, 8, 9))
def _train(
    learner: SearchLearner,
    plant: MountainCar,
    grid: Grid,
    starts: Array,
    seed: Array,
    first_restart: Array,
    restarts: int,
    iterations: int,
    horizon: int,
    history: int,
) -> Histograms:
    objective = rollout_cost(plant, EnergyPolicy((0, 0)), _start_sets(starts, grid), horizon)
    policies = restarts // REGIONS
    numbers = jnp.concatenate(
        [first_restart // REGIONS + np.arange(policies, dtype=np.uint32)] * REGIONS
        + [first_restart + np.arange(restarts, dtype=np.uint32)]
    )
    variants = np.repeat(np.arange(REGIONS + 1, dtype=np.int32), [policies] * REGIONS + [restarts])
    record = history_iterations(iterations).tolist()
    rows = search_rows(objective, learner, Rows(numbers, variants, {}), iterations, seed, record)

    def uniform(leaf: Any) -> Array:
        return leaf[restarts:]

    def partitioned(leaf: Any) -> Array:
        return jnp.moveaxis(leaf[:restarts].reshape(REGIONS, policies, *leaf.shape[1:]), 0, 1)

    def both(leaf: Any) -> Array:
        return jnp.concatenate([partitioned(leaf), uniform(leaf).reshape(-1, REGIONS)], 1)

    costs = partitioned(rows.cost)
    return Histograms(
        uniform_theta=uniform(rows.theta),
        uniform_cost=uniform(rows.cost),
        partitioned_theta=partitioned(rows.theta),
        # Spelt out, since the order of a reduction may depend on the array's length.
        partitioned_cost=((costs[:, 0] + costs[:, 1]) + (costs[:, 2] + costs[:, 3])) / REGIONS,
        partitioned_region_cost=costs,
        uniform_history_theta=uniform(rows.history)[:history],
        partitioned_history_theta=partitioned(rows.history)[: history // REGIONS],
        live_steps=jax.tree.map(both, rows.live_steps),
    )
