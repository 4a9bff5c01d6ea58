"""What a search minimises: the mean cost of rollouts, or any function."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

from jaxctl.core.box import Box
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.ranges import MAX_HORIZON, require_count
from jaxctl.core.struct import Struct, with_overrides
from jaxctl.core.totals import add_exactly
from jaxctl.core.trees import cast_reals, count_numbers, in_groups, real_dtype, take
from jaxctl.engine.episodes import THETA, ClosedLoop, Episodes
from jaxctl.engine.stragglers import packing_pays, run_packed
from jaxctl.engine.tile_row import TileRow
from jaxctl.engine.tiling import Tiling, for_gradients, plan_tiles, policies_to_lanes, to_tiles
from jaxctl.engine.trainer import Rows
from jaxctl.learners.search.ranks import ranks_of
from jaxctl.plants.base import Plant
from jaxctl.plants.random_walks import cost_ceiling
from jaxctl.plants.starts import as_starts
from jaxctl.plants.stepping import needs_keys
from jaxctl.policies.base import Policy, as_theta, theta_of

# The logarithm of the ratio of any two float32 numbers is under this.
_PAST_ANY_LOGARITHM = 200


class Costs(NamedTuple):
    """What an objective finds for each candidate."""

    mean: Float[Array, "*candidates"]
    steps: UInt32[Array, "*candidates"]
    guide: Float[Array, "*candidates"] | None
    """The mean with runaway episodes tamed. It still says which of two bad policies is better."""


# From thetas[block, candidates, ...] and a key for each restart.
BlockCost = Callable[[Any, Array], Costs]


def tamed(episodes: Episodes, ceiling: Array, horizon: int) -> Array:
    """Each cost, but only its logarithm past `ceiling`; and for NaN, more the sooner it came."""
    ceiling, cost = jnp.where(ceiling > 0, ceiling, 1e20), episodes.cost
    runaway = (cost > ceiling) & ~episodes.done
    logarithm = jnp.log(jnp.where(runaway, cost, 1)) - jnp.log(ceiling)
    lost = ceiling * _PAST_ANY_LOGARITHM * (2 - episodes.steps / horizon)
    cost = jnp.where(runaway, ceiling * (1 + jnp.minimum(logarithm, _PAST_ANY_LOGARITHM - 1)), cost)
    return jnp.where(jnp.isnan(cost), lost, cost)


class Objective(Struct):
    """Scores candidate parameters for a block of restarts at once."""

    @property
    def theta(self) -> Any:
        """Parameters of the right shape, in the search's precision."""
        raise NotImplementedError

    def initial_theta(self, overrides: dict[str, Any], key: Array) -> Any:
        """The parameters that one restart begins around."""
        return self.theta

    @property
    def policies_per_tile(self) -> int:
        raise NotImplementedError

    def ranks(self, costs: Costs) -> Float[Array, " candidates"]:
        """One restart's candidates in order, from 0 for the best."""
        return ranks_of(costs.guide)

    def for_block(
        self,
        rows: Rows,
        candidates: int,
        differentiable: bool = False,
        guided: bool = False,
        exploring: bool = False,
    ) -> BlockCost:
        """The cost function for one block. Work that all iterations share is done here.

        `guided` asks for each `Costs.guide`. `exploring` says that these are a search's candidates,
        some of whose episodes may last far longer than the rest.
        """
        raise NotImplementedError


class StartSets(Struct):
    """Sets of starts: set i is `points[i, :counts[i]]`, or without points that many fresh ones."""

    points: Float[Array, "sets longest state"] | None
    counts: Int[Array, " sets"] | Any
    longest: int

    @staticmethod
    def of(*sets: Any) -> "StartSets":
        """From arrays [starts, state], which may differ in length."""
        longest = max(map(len, sets))
        module = jnp if any(isinstance(rows, jax.Array) for rows in sets) else np
        points = [module.pad(rows, ((0, longest - len(rows)), (0, 0))) for rows in sets]
        return StartSets(module.stack(points), np.array(list(map(len, sets)), np.int32), longest)

    @staticmethod
    def fresh(*counts: int) -> "StartSets":
        return StartSets(None, np.array(counts, np.int32), int(max(counts)))


class RolloutCost(Objective):
    """Gamma(theta): a policy's episode cost, averaged over starts. See `rollout_cost`."""

    plant: Plant
    policy: Policy
    starts: StartSets
    horizon: int
    draws_theta: bool = False
    """Whether each restart has the policy make first parameters of its own."""

    @property
    def theta(self) -> Any:
        return self.policy.theta

    def initial_theta(self, overrides: dict[str, Any], key: Array) -> Any:
        loop = with_overrides(ClosedLoop(self.plant, self.policy), overrides)
        if THETA in overrides or not self.draws_theta:
            return loop.policy.theta
        drawn = as_theta(loop.policy.replace(theta=None).initial_theta(loop.plant, key))
        return cast_reals(drawn, real_dtype(self.theta))

    @property
    def tiling(self) -> Tiling:
        return plan_tiles(self.starts.longest, count_numbers(self.theta))

    @property
    def policies_per_tile(self) -> int:
        return self.tiling.policies

    def ranks(self, costs: Costs) -> Float[Array, " candidates"]:
        """Among equal costs, a sooner goal or a later failure wins."""
        return ranks_of(costs.guide, costs.steps if self.plant.done_is_goal else ~costs.steps)

    def for_block(
        self,
        rows: Rows,
        candidates: int,
        differentiable: bool = False,
        guided: bool = False,
        exploring: bool = False,
    ) -> BlockCost:
        tiling, block = self.tiling, len(rows.numbers)
        if differentiable and guided and not isinstance(self.plant.actions, Box):
            raise InputError("a set of inputs has no gradient: give the plant a Box, or use cmaes")
        if differentiable:
            tiling = for_gradients(
                tiling,
                self.starts.longest,
                count_numbers(self.theta),
                alone=block * candidates == 1,
            )
        if candidates * self.starts.longest * self.horizon >= 2**32:
            raise InputError("one iteration's probes x starts x horizon must be under 2^32")

        def by_tile_row(per_restart: Array) -> Array:
            return in_groups(jnp.repeat(per_restart, candidates, 0), tiling.policies)

        starts = None
        if self.starts.points is not None:
            # A lone restart's candidates share its starts, so those need no copies.
            points = self.starts.points[rows.start_sets]
            grids = points[None] if block == 1 else by_tile_row(points)
            starts = jax.vmap(lambda grid: to_tiles(grid, tiling))(grids)
        # A start set of -1 is empty, which lets a row sit a call out.
        counts = jnp.where(rows.start_sets < 0, 0, self.starts.counts[rows.start_sets])
        overrides = {path: value for path, value in rows.overrides.items() if path != THETA}
        ceilings = jax.vmap(self._ceiling, axis_size=block)(overrides) if guided else None
        counts, ceilings, overrides = jax.tree.map(by_tile_row, (counts, ceilings, overrides))

        def tile_row(row: Any) -> Costs:
            place, *rest = row
            return self._means(
                tiling, exploring, None if starts is None else starts[place % len(starts)], *rest
            )

        def costs(thetas: Any, keys: Array) -> Costs:
            grouped = jax.tree.map(
                lambda leaf: in_groups(leaf.reshape(-1, *leaf.shape[2:]), tiling.policies), thetas
            )
            random = starts is None or needs_keys(self.plant)
            words = by_tile_row(jax.random.key_data(keys)) if random else None
            # A lone restart's candidates share each episode's key.
            words = words[:, :1] if words is not None and block == 1 else words
            work = jnp.arange(len(counts)), overrides | {THETA: grouped}, words, counts, ceilings
            return jax.tree.map(
                lambda leaf: leaf.ravel()[: block * candidates].reshape(-1, candidates),
                jax.lax.map(tile_row, work),
            )

        return costs

    def _ceiling(self, overrides: dict[str, Any]) -> Float[Array, ""]:
        plant = with_overrides(ClosedLoop(self.plant, self.policy), overrides).plant
        if not plant.declares_actions:
            return jnp.zeros(())
        return jax.lax.stop_gradient(cost_ceiling(plant, self.horizon))

    def _means(
        self,
        tiling: Tiling,
        exploring: bool,
        starts: Float[Array, "tiles state lanes"] | None,
        overrides: dict[str, Any],
        words: UInt32[Array, "#policies 2"] | None,
        counts: Int[Array, " policies"],
        ceilings: Float[Array, " policies"] | None,
    ) -> Costs:
        """The costs of one tile's policies."""
        loop, by_start = ClosedLoop(self.plant, self.policy), (tiling.starts, tiling.policies)
        in_lanes = policies_to_lanes(overrides, tiling)
        tiles: Any = math.ceil(self.starts.longest / tiling.starts)
        exact = tiles > 1024

        row = TileRow(loop, self.horizon, tiling, in_lanes, starts, words, counts)
        packed = run_packed(row, tiles) if exploring and packing_pays(row, tiles) else None

        def add_tile(tile: Any, totals: tuple[Any, ...]) -> tuple[Any, ...]:
            lanes = row.run(tile) if packed is None else take(packed, tile)
            cost, rest, steps, guide = totals
            if ceilings is not None:
                guide += tamed(lanes, jnp.tile(ceilings, tiling.starts), self.horizon)
            cost, rest = (
                add_exactly(cost, lanes.cost + rest) if exact else (cost + lanes.cost, None)
            )
            return cost, rest, steps + lanes.steps.astype(jnp.uint32), guide

        zeros = jnp.zeros(tiling.width, real_dtype(self.theta))
        guide: Any = None if ceilings is None else zeros
        first = zeros, zeros if exact else None, jnp.zeros(tiling.width, jnp.uint32), guide
        if tiles == 1:
            cost, _, steps, guide = add_tile(0, first)
        else:
            last = tiles if tiling.differentiable else row.tiles_needed
            cost, _, steps, guide = jax.lax.fori_loop(0, last, add_tile, first)
        finite = jax.vmap(lambda values: loop.bind(values).is_finite())(overrides)

        def mean(total: Array) -> Array:
            return jnp.where(
                finite, total.reshape(by_start).sum(0) / jnp.maximum(counts, 1), jnp.nan
            )

        steps = steps.reshape(by_start).sum(0, dtype=jnp.uint32)
        return Costs(mean(cost), steps, jax.tree.map(mean, guide))


def rollout_cost(
    plant: Plant | str, policy: Policy | str, starts: ArrayLike | StartSets, horizon: int
) -> RolloutCost:
    """The mean cost of `policy` on `plant` over `horizon` steps from `starts`, as an objective.

    A search begins around the policy's theta, in the precision of `starts`. If `starts` is a
    number, the plant draws that many afresh at each iteration, and the precision is theta's.
    """
    plant, policy = resolve("plant", plant, Plant), resolve("policy", policy, Policy)
    require_count("horizon", horizon, MAX_HORIZON)
    if isinstance(starts, int | np.integer):
        require_count("starts", starts, 2**24)
        starts = StartSets.fresh(int(starts))
    sets = starts if isinstance(starts, StartSets) else StartSets.of(as_starts(plant, starts))
    theta = theta_of(plant, policy)
    theta = cast_reals(theta, real_dtype(theta if sets.points is None else sets.points))
    return RolloutCost(plant, policy.replace(theta=theta), sets, int(horizon), policy.theta is None)


class FunctionCost(Objective):
    """Any JAX function of one theta. See `function_cost`."""

    first_theta: Any
    function: Callable[[Any], Array]

    @property
    def theta(self) -> Any:
        return self.first_theta

    @property
    def policies_per_tile(self) -> int:
        return plan_tiles(1, count_numbers(self.theta)).policies

    def for_block(
        self,
        rows: Rows,
        candidates: int,
        differentiable: bool = False,
        guided: bool = False,
        exploring: bool = False,
    ) -> BlockCost:
        def costs(thetas: Any, keys: Array) -> Costs:
            values = jax.vmap(jax.vmap(self.function))(thetas)
            return Costs(values, jnp.zeros(values.shape, jnp.uint32), values)

        return costs


def function_cost(function: Callable[[Any], Array], theta: Any) -> FunctionCost:
    """The objective `function(theta)`. A search begins around `theta`, in its precision."""
    return FunctionCost(as_theta(theta), function)
