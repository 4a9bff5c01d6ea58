"""The paper's uniform and partitioned training, as one compiled call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxctl.core.backend import on_cpu
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.grid import Grid
from jaxctl.core.randomness import as_seed, as_word
from jaxctl.core.ranges import MAX_ITERATIONS, MAX_RESTARTS, require_count
from jaxctl.core.totals import Counter
from jaxctl.core.trees import cast_reals, is_traced
from jaxctl.engine.devices import replicate
from jaxctl.engine.objectives import StartSets, rollout_cost
from jaxctl.engine.search import SearchResult, SearchTrainer, search_rows
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.base import SearchLearner
from jaxctl.papers.mountain_car.policies import EnergyPolicy
from jaxctl.papers.mountain_car.regions import QUADRANTS, REGIONS, require_every_region
from jaxctl.plants.mountain_car import MountainCar
from jaxctl.plants.starts import as_starts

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
    learner: SearchLearner | str,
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

    Each uniform restart trains on all of `starts[K, 2]`. The partitioned restarts are shared among
    `grid`'s four regions, and each trains on its own region's starts alone. The episodes are
    `plant`'s, of at most `horizon` steps. The first `history` restarts keep theta at each
    iteration. `learner`, `restarts`, `seed`, `iterations` and `first_restart` are as in `search`.
    """
    require_count("restarts", restarts, MAX_RESTARTS)
    require_count("iterations", iterations, MAX_ITERATIONS, least=0)
    require_count("history", history, MAX_RESTARTS, least=0)
    require_shareable("restarts", restarts)
    if isinstance(first_restart, int):
        require_shareable("first_restart", first_restart)
    if grid.shape != (2, 2):
        raise InputError(f"the grid must have one cut on each axis, not {grid.shape} cells")
    rows = as_starts(plant := resolve("plant", plant, MountainCar), starts)
    if not is_traced((rows, grid)):
        require_every_region(np.asarray(rows), grid)
    learner = resolve("learner", learner, SearchLearner)
    words = as_seed(seed), as_word("first_restart", first_restart, 2 * MAX_RESTARTS)
    arguments = replicate((*cast_reals((learner, plant, grid, rows), rows.dtype), *words))
    return _train(*arguments, restarts, iterations, horizon, min(history, restarts))


def region_sets(starts: Any, grid: Grid) -> StartSets:
    """The four regions' starts, and then all of them."""
    xp: Any = jnp if is_traced((starts, grid)) else np
    sets = np.arange(REGIONS + 1)[:, None]
    member = (grid.index_columns(list(starts.T), xp) == sets) | (sets == REGIONS)
    members_first = xp.argsort(~member, axis=1, stable=True)
    return StartSets(starts[members_first], member.sum(1, dtype=np.int32), len(starts))


def region_rows(restarts: int, first_restart: Any = 0) -> Rows:
    """A quarter of `restarts` for each region in turn, and then all for the uniform policy."""
    counts = [restarts // REGIONS] * REGIONS + [restarts]
    sets = np.repeat(np.arange(REGIONS + 1), counts)
    numbers = np.concatenate([np.arange(count, dtype=np.uint32) for count in counts])
    return Rows.of(
        numbers + first_restart // np.where(sets < REGIONS, REGIONS, 1).astype(np.uint32), sets
    )


def by_policy(rows: Any) -> tuple[Any, Any]:
    """An array over `region_rows`, as [R, ...] uniform rows and [R/4, 4, ...] partitioned ones."""
    restarts = len(rows) // 2
    regions = rows[:restarts].reshape(REGIONS, restarts // REGIONS, *rows.shape[1:])
    return rows[restarts:], regions.swapaxes(0, 1)


def as_histograms(found: SearchResult, history: int) -> Histograms:
    thetas, costs, histories = map(by_policy, found[:3])
    xp: Any = np if isinstance(found.cost, np.ndarray) else jnp
    steps = (
        xp.concatenate([p, u.reshape(-1, REGIONS)], 1) for u, p in map(by_policy, found.live_steps)
    )
    # Spelt out, since the order of a reduction may depend on the array's length.
    total = (costs[1][:, 0] + costs[1][:, 1]) + (costs[1][:, 2] + costs[1][:, 3])
    kept = histories[0][:history], histories[1][: history // REGIONS]
    return Histograms(
        thetas[0], costs[0], thetas[1], total / REGIONS, costs[1], *kept, Counter(*steps)
    )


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
    objective = rollout_cost(plant, EnergyPolicy(), region_sets(starts, grid), horizon)
    trainer = SearchTrainer.of(
        objective, learner, iterations, seed, history_iterations(iterations).tolist()
    )
    found = search_rows(
        trainer, region_rows(restarts, first_restart), None if on_cpu() else iterations
    )
    return as_histograms(found, history)
