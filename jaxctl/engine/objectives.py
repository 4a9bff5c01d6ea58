"""What a search minimises: the mean cost of rollouts, or any function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.evaluate import as_starts, as_theta, theta_of
from jaxctl.engine.randomness import MAX_SEED, as_word, episode_words, restart_keys
from jaxctl.engine.rollout import MAX_HORIZON, THETA, Loop, all_finite, is_sound, run_tile
from jaxctl.engine.tiling import Tiling, in_groups, plan_tiles, policies_to_lanes, to_tiles
from jaxctl.errors import InputError, require_count
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.struct import Struct, cast_reals, once, real_dtype, static

# From thetas[block, candidates, ...] and this iteration's key for each restart, to the costs and
# the live steps that each restart took.
BlockCost = Callable[
    [Any, Array],
    tuple[Float[Array, "block candidates"], UInt32[Array, " block"]],
]
# Each restart's own values of real fields, by dotted path, such as "plant.gravity".
Settings = dict[str, Float[Array, " rows"]]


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

    def for_block(
        self, variants: Int[Array, " block"], settings: Settings, candidates: int
    ) -> BlockCost:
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

    def for_block(
        self, variants: Int[Array, " block"], settings: Settings, candidates: int
    ) -> BlockCost:
        longest, tiling = self.starts.points.shape[1], self.tiling
        if candidates * longest * self.horizon >= 2**32:
            raise InputError("one iteration's probes x starts x horizon must be under 2^32")

        def by_tile_row(per_restart: Array) -> Array:
            return in_groups(jnp.repeat(per_restart, candidates, 0), tiling.policies)

        starts = None
        if not self.fresh:
            # A lone restart's candidates share its starts, so those need no copies.
            points = self.starts.points[variants]
            rows = points[None] if len(points) == 1 else by_tile_row(points)
            starts = jax.vmap(lambda row: to_tiles(row, tiling))(rows)
        counts, shared = jax.tree.map(by_tile_row, (self.starts.counts[variants], settings))

        def tile_row(row: Any) -> tuple[Array, Array]:
            place, *rest = row
            return self._mean_costs(None if starts is None else starts[place % len(starts)], *rest)

        def costs(thetas: Any, keys: Array) -> tuple[Array, Array]:
            grouped = jax.tree.map(
                lambda leaf: in_groups(leaf.reshape(-1, *leaf.shape[2:]), tiling.policies), thetas
            )
            random = self.fresh or self.plant.noisy
            words = by_tile_row(jax.random.key_data(keys)) if random else None
            work = jnp.arange(len(counts)), shared | {THETA: grouped}, words, counts
            means, steps = jax.tree.map(
                lambda leaf: leaf.ravel()[: len(variants) * candidates].reshape(-1, candidates),
                jax.lax.map(tile_row, work),
            )
            return means, steps.sum(-1, dtype=jnp.uint32)

        return costs

    def _mean_costs(
        self,
        starts: Float[Array, "tiles state lanes"] | None,
        settings: dict[str, Any],
        words: UInt32[Array, "policies 2"] | None,
        counts: Int[Array, " policies"],
    ) -> tuple[Float[Array, " policies"], UInt32[Array, " policies"]]:
        tiling, loop = self.tiling, Loop(self.plant, self.policy)
        own, by_start = policies_to_lanes(settings, tiling), (tiling.starts, tiling.policies)

        def add_tile(tile: Any, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            episodes = tile * tiling.starts + jnp.arange(tiling.starts)[:, None]
            keys = None
            if words is not None:
                keys = once(episode_words(words.T[:, None], episodes).reshape(2, -1))
            points, used = None if starts is None else starts[tile], (episodes < counts).ravel()
            cost, steps, _ = run_tile(loop, own, points, keys, used, self.horizon, tiling)
            return totals[0] + cost, totals[1] + steps.astype(jnp.uint32)

        dtype = self.starts.points.dtype
        nothing = jnp.zeros(tiling.width, dtype), jnp.zeros(tiling.width, jnp.uint32)
        if tiling.starts >= self.starts.points.shape[1]:
            cost, steps = add_tile(0, nothing)
        else:
            tiles = (counts.max() + tiling.starts - 1) // tiling.starts
            cost, steps = jax.lax.fori_loop(0, tiles, add_tile, nothing)
        sound = jax.vmap(lambda own: is_sound(*loop.own(own)))(settings)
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
    fresh, theta = isinstance(starts, int | np.integer), theta_of(plant, policy)
    if isinstance(starts, int | np.integer):
        require_count("starts", starts, 2**24)
        starts = np.zeros((starts, plant.state_size), theta.dtype)
    sets = starts if isinstance(starts, StartSets) else StartSets.of(as_starts(plant, starts))
    theta = theta.astype(real_dtype(sets.points))
    return RolloutCost(plant, policy.replace(theta=theta), sets, horizon, fresh)


class FunctionCost(Objective):
    """Any JAX function of one theta. See `function_cost`."""

    theta: Float[Array, "*theta"]
    function: Callable[[Array], Array] = static()

    def initial_theta(self) -> Float[Array, "*theta"]:
        return self.theta

    def block_size(self, candidates: int) -> int:
        return max(1, plan_tiles(1).policies // candidates)

    def for_block(
        self, variants: Int[Array, " block"], settings: Settings, candidates: int
    ) -> BlockCost:
        no_steps = jnp.zeros(variants.shape, jnp.uint32)
        return lambda thetas, keys: (jax.vmap(jax.vmap(self.function))(thetas), no_steps)


def function_cost(function: Callable[[Array], Array], theta: ArrayLike) -> FunctionCost:
    """The objective `function(theta)`. A search begins around `theta`, in its precision."""
    return FunctionCost(as_theta(theta), function)


def score(
    objective: Objective, thetas: ArrayLike, variants: Any = None, seed: ArrayLike = 0
) -> Float[Array, " rows"]:
    """The objective at each of `thetas[rows, ...]`, on every device.

    `variants[rows]` gives each row's set of starts; by default, the first. Fresh starts and noise
    follow from `seed`, and are the same for all rows.
    """
    rows, theta = as_theta(thetas), objective.initial_theta()
    if rows.shape[1:] != theta.shape or len(rows) == 0:
        raise InputError(f"thetas must be rows of shape {theta.shape}, not {rows.shape}")
    variants = np.zeros(len(rows), np.int32) if variants is None else variants
    objective, rows = cast_reals((objective, rows), real_dtype(theta))
    return score_rows(*replicate((objective, as_word("seed", seed), (rows, variants, {}))))[0]


@jax.jit
def score_rows(
    objective: Objective, seed: Array, rows: tuple[Any, Array, Settings]
) -> tuple[Float[Array, " rows"], UInt32[Array, " rows"]]:
    """The cost and the live steps of each row's theta, variant and settings."""

    def work(shared: tuple[Objective, Array], rows: Any) -> tuple[Array, Array]:
        (objective, seed), (thetas, variants, settings) = shared, rows
        # No restart has this number, so no search has trained on these draws.
        key = restart_keys(seed, jnp.uint32(MAX_SEED))
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, variants)
        alone = jax.tree.map(lambda leaf: leaf[:, None], thetas)
        costs, steps = objective.for_block(variants, settings, 1)(alone, keys)
        return costs[:, 0], steps

    return map_blocks(work, (objective, seed), rows, objective.block_size(1), in_turn=True)
