"""Running finished policies: many episodes' totals, or a few episodes step by step."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxctl.engine import rollout
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.rollout import MAX_HORIZON, Episodes
from jaxctl.engine.tiling import in_groups, plan_tiles, thetas_to_lanes, to_tiles
from jaxctl.errors import InputError, require_count
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.struct import as_array, cast_reals, real_dtype, select

# Enough tiles in a block to hide its set-up, and few enough to share one policy among devices.
_TILES_PER_BLOCK = 32


class Trajectories(NamedTuple):
    states: Float[Array, "starts horizon+1 state"]
    """The last state repeats once an episode is over."""
    inputs: Float[Array, "starts horizon *input"]
    """Zero once an episode is over."""
    episodes: Episodes


def as_starts(plant: Plant, starts: ArrayLike) -> Float[Array, "starts state"]:
    rows = as_array(starts)
    if rows.ndim != 2 or rows.shape[1] != plant.state_size or len(rows) == 0:
        raise InputError(f"starts must have shape [starts, {plant.state_size}], not {rows.shape}")
    return rows.astype(real_dtype(rows))


def as_theta(theta: Any) -> Any:
    """A list or tuple of numbers is one array of reals, not a pytree of scalars."""
    if isinstance(theta, list | tuple):
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(theta))
        theta = (jnp if traced else np).asarray(theta)
    return jax.tree.map(lambda leaf: as_array(leaf).astype(real_dtype(leaf)), theta)


def evaluate(
    plant: Plant, policy: Policy, starts: ArrayLike, horizon: int, thetas: Any = None
) -> Episodes:
    """Run `policy` from each of `starts[K, state]` for at most `horizon` steps; results are [K].

    With `thetas[P, ...]`, run the policy with each of them instead; results are [P, K].
    The precision is that of `starts`.
    """
    require_count("horizon", horizon, MAX_HORIZON)
    rows = as_starts(plant, starts)
    single = thetas is None
    thetas = as_theta(policy.theta if single else thetas)
    if not single:
        shapes = [leaf.shape[1:] for leaf in jax.tree.leaves(thetas)]
        expected = [leaf.shape for leaf in jax.tree.leaves(as_theta(policy.theta))]
        if shapes != expected or len(jax.tree.leaves(thetas)[0]) == 0:
            raise InputError(f"thetas must be one or more rows of shape {expected}, not {shapes}")
    arguments = cast_reals((plant, policy.replace(theta=None), thetas, rows), rows.dtype)
    return _evaluate(*replicate(arguments), horizon=horizon, single=single)


@functools.partial(jax.jit, static_argnames=("horizon", "single"))
def _evaluate(
    plant: Plant, policy: Policy, thetas: Any, starts: Array, horizon: int, single: bool
) -> Episodes:
    if single:
        thetas = jax.tree.map(lambda leaf: leaf[None], thetas)
    policies, count = len(jax.tree.leaves(thetas)[0]), len(starts)
    tiling = plan_tiles(count, policies)
    tiles = math.ceil(count / tiling.starts)
    slabs = math.ceil(tiles / _TILES_PER_BLOCK)
    in_slabs = in_groups(starts, math.ceil(tiles / slabs) * tiling.starts)
    in_rows = jax.tree.map(lambda leaf: in_groups(leaf, tiling.policies), thetas)
    rows, slabs = math.ceil(policies / tiling.policies), len(in_slabs)

    def work(shared: Any, job: Array) -> Episodes:
        plant, policy, in_rows, in_slabs = shared
        row, slab = job[0] // slabs, job[0] % slabs
        theta = thetas_to_lanes(jax.tree.map(lambda leaf: leaf[row], in_rows), tiling)
        used = jnp.ones(tiling.width, bool)
        episodes = jax.lax.map(
            lambda tile: rollout.run_tile(plant, policy, theta, tile, used, horizon, tiling),
            to_tiles(in_slabs[slab][None], tiling),
        )
        return jax.tree.map(lambda leaf: leaf.reshape(1, -1, tiling.policies), episodes)

    def by_policy(leaf: Array) -> Array:
        turned = jnp.moveaxis(leaf.reshape(rows, -1, tiling.policies), 2, 1)
        return turned.reshape(rows * tiling.policies, -1)[:policies, :count]

    blocks = map_blocks(work, (plant, policy, in_rows, in_slabs), jnp.arange(rows * slabs), 1)
    sound = jax.vmap(rollout.is_sound, (None, None, 0))(plant, policy, thetas)[:, None]
    episodes = jax.tree.map(by_policy, blocks)
    episodes = rollout.flag_unsound(episodes, sound & jnp.isfinite(starts).all(-1))
    return jax.tree.map(lambda leaf: leaf[0], episodes) if single else episodes


def trajectories(plant: Plant, policy: Policy, starts: ArrayLike, horizon: int) -> Trajectories:
    """Like `evaluate`, but keeps every state and input. Memory grows as starts x horizon."""
    require_count("horizon", horizon, MAX_HORIZON)
    rows = as_starts(plant, starts)
    arguments = cast_reals((plant, policy.replace(theta=as_theta(policy.theta)), rows), rows.dtype)
    return _trajectories(*replicate(arguments), horizon=horizon)


@functools.partial(jax.jit, static_argnames="horizon")
def _trajectories(plant: Plant, policy: Policy, starts: Array, horizon: int) -> Trajectories:
    def step(lane: rollout.Lane, _: None) -> tuple[rollout.Lane, tuple[Array, Array]]:
        stepped, u = rollout.step_lane(plant, policy, lane)
        stepped = select(lane.running, stepped, lane)
        return stepped, (plant.to_row(stepped.x), jnp.where(lane.running, u, 0))

    def episode(start: Array) -> Trajectories:
        first = rollout.begin_lane(plant, policy, start)
        last, (states, inputs) = jax.lax.scan(step, first, length=horizon)
        sound = rollout.is_sound(plant, policy, policy.theta) & rollout.all_finite((start, last.x))
        totals = rollout.flag_unsound(Episodes(last.cost, last.steps, ~last.running), sound)
        return Trajectories(jnp.concatenate([start[None], states]), inputs, totals)

    return jax.vmap(episode)(starts)
