"""What a search minimises: the mean cost of rollouts, or any function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.evaluate import as_starts, as_theta
from jaxctl.engine.randomness import restart_keys
from jaxctl.engine.rollout import MAX_HORIZON, all_finite, is_sound, run_tile
from jaxctl.engine.tiling import Tiling, in_groups, plan_tiles, thetas_to_lanes, to_tiles
from jaxctl.errors import InputError, require_count
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.struct import Struct, cast_reals, once, real_dtype, static

# From thetas[block, candidates, ...] and this iteration's key for each restart, to the costs and
# the live steps that each restart took.
BlockCost = Callable[
    [Float[Array, "block candidates *theta"], Array],
    tuple[Float[Array, "block candidates"], UInt32[Array, " block"]],
]


class Objective(Struct):
    """Scores candidate parameters for a block of restarts at once.

    An objective may have variants, such as sets of starts. Each restart works on one.
    """

    def initial_theta(self) -> Float[Array, "*theta"]:
        """The point that restarts scatter around. Its dtype is the search's."""
        raise NotImplementedError

    def block_size(self, candidates: int) -> int:
        """How many restarts fill a tile, when each asks for `candidates` costs at a time."""
        raise NotImplementedError

    def for_block(self, variants: Int[Array, " block"], candidates: int) -> BlockCost:
        """The cost function for one block. Work that all iterations share is done here."""
        raise NotImplementedError


class StartSets(Struct):
    """Sets of starts, padded to one length: set i is `points[i, :counts[i]]`."""

    points: Float[Array, "sets starts state"]
    counts: Int[Array, " sets"]

    @staticmethod
    def of(*sets: Any) -> "StartSets":
        """From arrays [starts, state], which may differ in length."""
        longest = max(map(len, sets))
        module = jnp if any(isinstance(rows, jax.Array) for rows in sets) else np
        points = [module.pad(rows, ((0, longest - len(rows)), (0, 0))) for rows in sets]
        counts: Any = np.array([len(rows) for rows in sets], np.int32)
        return StartSets(module.stack(points), counts)


class RolloutCost(Objective):
    """Gamma(theta): a policy's episode cost, averaged over starts. See `rollout_cost`."""

    plant: Plant
    policy: Policy
    starts: StartSets
    horizon: int = static()
    fresh: bool = static(default=False)
    """Whether `starts` gives only their number, and the plant draws them at each iteration."""

    @property
    def tiling(self) -> Tiling:
        return plan_tiles(self.starts.points.shape[1])

    def initial_theta(self) -> Float[Array, "*theta"]:
        return self.policy.theta

    def block_size(self, candidates: int) -> int:
        return max(1, self.tiling.policies // candidates)

    def for_block(self, variants: Int[Array, " block"], candidates: int) -> BlockCost:
        longest, tiling = self.starts.points.shape[1], self.tiling
        if candidates * longest * self.horizon >= 2**32:
            raise InputError("one iteration's probes x starts x horizon must be under 2^32")

        def by_tile_row(per_restart: Array) -> Array:
            return in_groups(jnp.repeat(per_restart, candidates, 0), tiling.policies)

        def lay_out(points: Float[Array, "block starts state"]) -> Array:
            # A lone restart's candidates share its starts, so those need no copies.
            rows = points[None] if len(points) == 1 else by_tile_row(points)
            return jax.vmap(lambda row: to_tiles(row, tiling))(rows)

        def draw(key: Array) -> Float[Array, "starts state"]:
            states = jax.vmap(self.plant.reset)(jax.random.split(key, longest))
            return jax.vmap(self.plant.to_row)(states).astype(self.starts.points.dtype)

        fixed = None if self.fresh else lay_out(self.starts.points[variants])
        counts = by_tile_row(self.starts.counts[variants])

        def costs(
            thetas: Float[Array, "block candidates *theta"], keys: Array
        ) -> tuple[Array, Array]:
            starts = lay_out(once(jax.vmap(draw)(keys))) if fixed is None else fixed
            flat = thetas.reshape(-1, *thetas.shape[2:])
            work = in_groups(flat, tiling.policies), counts, jnp.arange(len(counts)) % len(starts)
            means, steps = jax.tree.map(
                lambda leaf: leaf.ravel()[: len(flat)].reshape(thetas.shape[:2]),
                jax.lax.map(lambda row: self._mean_costs(row[0], starts[row[2]], row[1]), work),
            )
            return means, steps.sum(-1, dtype=jnp.uint32)

        return costs

    def _mean_costs(
        self,
        thetas: Float[Array, "policies *theta"],
        starts: Float[Array, "tiles state lanes"],
        counts: Int[Array, " policies"],
    ) -> tuple[Float[Array, " policies"], UInt32[Array, " policies"]]:
        tiling = self.tiling
        theta = thetas_to_lanes(thetas, tiling)
        by_start = (tiling.starts, tiling.policies)

        def add_tile(tile: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            used = (tile * tiling.starts + jnp.arange(tiling.starts)[:, None] < counts).ravel()
            cost, steps, _ = run_tile(
                self.plant, self.policy, theta, starts[tile], used, self.horizon, tiling
            )
            return totals[0] + cost, totals[1] + steps.astype(jnp.uint32)

        nothing = jnp.zeros(tiling.width, thetas.dtype), jnp.zeros(tiling.width, jnp.uint32)
        tiles = (counts.max() + tiling.starts - 1) // tiling.starts
        cost, steps = jax.lax.fori_loop(0, tiles, add_tile, nothing)
        sound = jax.vmap(is_sound, (None, None, 0))(self.plant, self.policy, thetas)
        sound &= all_finite(self.starts.points)
        means = jnp.where(sound, cost.reshape(by_start).sum(0) / counts, jnp.nan)
        return means, steps.reshape(by_start).sum(0, dtype=jnp.uint32)


def rollout_cost(
    plant: Plant, policy: Policy, starts: ArrayLike | StartSets, horizon: int
) -> RolloutCost:
    """The objective "mean cost of `policy` from `starts[K, state]`", as a function of its theta.

    A search begins around `policy.theta`, in the precision of `starts`. If `starts` is a number,
    the plant draws that many afresh at each iteration, and the precision is theta's.
    """
    require_count("horizon", horizon, MAX_HORIZON)
    fresh = isinstance(starts, int)
    if isinstance(starts, int):
        require_count("starts", starts, 2**24)
        starts = np.zeros((starts, plant.state_size), as_theta(policy.theta).dtype)
    sets = starts if isinstance(starts, StartSets) else StartSets.of(as_starts(plant, starts))
    theta = as_theta(policy.theta).astype(real_dtype(sets.points))
    return RolloutCost(plant, policy.replace(theta=theta), sets, horizon, fresh)


class FunctionCost(Objective):
    """Any JAX function of one theta. See `function_cost`."""

    theta: Float[Array, "*theta"]
    function: Callable[[Array], Array] = static()

    def initial_theta(self) -> Float[Array, "*theta"]:
        return self.theta

    def block_size(self, candidates: int) -> int:
        return max(1, plan_tiles(1).policies // candidates)

    def for_block(self, variants: Int[Array, " block"], candidates: int) -> BlockCost:
        no_steps = jnp.zeros(variants.shape, jnp.uint32)
        return lambda thetas, keys: (jax.vmap(jax.vmap(self.function))(thetas), no_steps)


def function_cost(function: Callable[[Array], Array], theta: ArrayLike) -> FunctionCost:
    """The objective `function(theta)`. A search begins around `theta`, in its precision."""
    return FunctionCost(as_theta(theta), function)


def score(objective: Objective, thetas: ArrayLike, variants: Any = None) -> Float[Array, " rows"]:
    """The objective at each of `thetas[rows, ...]`, on every device.

    `variants[rows]` gives each row's set of starts; by default, the first.
    """
    rows, theta = as_theta(thetas), objective.initial_theta()
    if rows.shape[1:] != theta.shape or len(rows) == 0:
        raise InputError(f"thetas must be rows of shape {theta.shape}, not {rows.shape}")
    variants = np.zeros(len(rows), np.int32) if variants is None else variants
    return _score(*replicate((*cast_reals((objective, rows), real_dtype(theta)), variants)))


@jax.jit
def _score(objective: Objective, thetas: Array, variants: Array) -> Array:
    def work(objective: Objective, rows: tuple[Array, Array]) -> Array:
        keys = restart_keys(jnp.uint32(0), jnp.zeros_like(rows[1]))
        return objective.for_block(rows[1], 1)(rows[0][:, None], keys)[0][:, 0]

    return map_blocks(work, objective, (thetas, variants), objective.block_size(1))
