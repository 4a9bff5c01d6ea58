"""Running finished policies: many episodes' totals, or a few episodes step by step."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, UInt32

from jaxctl.engine import rollout
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.randomness import as_word, restart_keys
from jaxctl.engine.rollout import MAX_HORIZON, THETA, Episodes, Loop
from jaxctl.engine.tiling import in_groups, plan_tiles, policies_to_lanes, to_tiles
from jaxctl.errors import InputError, require_count, require_instance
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
    require_instance("plant", plant, Plant)
    rows = as_array(starts)
    rows = rows[:, None] if rows.ndim == 1 and plant.state_size == 1 else rows
    if rows.ndim != 2 or rows.shape[1] != plant.state_size or len(rows) == 0:
        raise InputError(f"starts must have shape [starts, {plant.state_size}], not {rows.shape}")
    return rows.astype(real_dtype(rows))


def draw_starts(
    plant: Plant, count: int, seed: ArrayLike = 0, dtype: DTypeLike = np.float32
) -> Float[Array, "count state"]:
    """Starts from the plant's own `reset`."""
    require_instance("plant", plant, Plant)
    require_count("count", count, 2**28)
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return _draw_starts(cast_reals(plant, dtype), as_word("seed", seed), count, dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw_starts(plant: Plant, seed: Array, count: int, dtype: np.dtype) -> Array:
    keys = restart_keys(seed, jnp.arange(count))
    return jax.vmap(lambda key: plant.to_row(plant.reset(key)).astype(dtype))(keys)


def as_theta(theta: Any) -> Any:
    """A list or tuple of numbers is one array of reals, not a pytree of scalars."""
    if isinstance(theta, list | tuple):
        traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(theta))
        theta = (jnp if traced else np).asarray(theta)
    return jax.tree.map(lambda leaf: as_array(leaf).astype(real_dtype(leaf)), theta)


def theta_of(plant: Plant, policy: Policy) -> Any:
    require_instance("policy", policy, Policy)
    return as_theta(policy.for_plant(plant).theta if policy.theta is None else policy.theta)


def _start_keys(plant: Plant, seed: Array, count: int) -> UInt32[Array, "starts 2"] | None:
    return jax.random.key_data(restart_keys(seed, jnp.arange(count))) if plant.noisy else None


def evaluate(
    plant: Plant,
    policy: Policy,
    starts: ArrayLike,
    horizon: int,
    thetas: Any = None,
    seed: ArrayLike = 0,
) -> Episodes:
    """Run `policy` from each of `starts[K, state]` for at most `horizon` steps; results are [K].

    With `thetas[P, ...]`, run the policy with each of them instead; results are [P, K].
    The precision is that of `starts`. Any noise follows from `seed` and the start's row.
    """
    require_count("horizon", horizon, MAX_HORIZON)
    rows = as_starts(plant, starts)
    single = thetas is None
    thetas = theta_of(plant, policy) if single else as_theta(thetas)
    if not single:
        shapes = [leaf.shape[1:] for leaf in jax.tree.leaves(thetas)]
        expected = [leaf.shape for leaf in jax.tree.leaves(theta_of(plant, policy))]
        if shapes != expected or len(jax.tree.leaves(thetas)[0]) == 0:
            raise InputError(f"thetas must be one or more rows of shape {expected}, not {shapes}")
    arguments = cast_reals((Loop(plant, policy.replace(theta=None)), thetas, rows), rows.dtype)
    return _evaluate(*replicate((*arguments, as_word("seed", seed))), horizon, single)


@functools.partial(jax.jit, static_argnames=("horizon", "single"))
def _evaluate(
    loop: Loop, thetas: Any, starts: Array, seed: Array, horizon: int, single: bool
) -> Episodes:
    if single:
        thetas = jax.tree.map(lambda leaf: leaf[None], thetas)
    policies, count = len(jax.tree.leaves(thetas)[0]), len(starts)
    tiling = plan_tiles(count, policies)
    tiles = math.ceil(count / tiling.starts)
    slabs = math.ceil(tiles / _TILES_PER_BLOCK)
    slab_size, origins = (
        math.ceil(tiles / slabs) * tiling.starts,
        (starts, _start_keys(loop.plant, seed, count)),
    )
    in_slabs = jax.tree.map(lambda leaf: in_groups(leaf, slab_size), origins)
    in_rows = jax.tree.map(lambda leaf: in_groups(leaf, tiling.policies), thetas)
    rows, slabs = math.ceil(policies / tiling.policies), len(in_slabs[0])

    def work(shared: Any, job: Array) -> Episodes:
        loop, in_rows, in_slabs = shared
        row, slab = job[0] // slabs, job[0] % slabs
        own = {THETA: policies_to_lanes(jax.tree.map(lambda leaf: leaf[row], in_rows), tiling)}
        used = jnp.ones(tiling.width, bool)
        episodes = jax.lax.map(
            lambda tile: rollout.run_tile(loop, own, tile[0], tile[1], used, horizon, tiling),
            jax.tree.map(lambda leaf: to_tiles(leaf[slab][None], tiling), in_slabs),
        )
        return jax.tree.map(lambda leaf: leaf.reshape(1, -1, tiling.policies), episodes)

    def by_policy(leaf: Array) -> Array:
        turned = jnp.moveaxis(leaf.reshape(rows, -1, tiling.policies), 2, 1)
        return turned.reshape(rows * tiling.policies, -1)[:policies, :count]

    blocks = map_blocks(work, (loop, in_rows, in_slabs), jnp.arange(rows * slabs), 1, in_turn=True)
    sound = jax.vmap(lambda theta: rollout.is_sound(*loop.own({THETA: theta})))(thetas)[:, None]
    episodes = jax.tree.map(by_policy, blocks)
    episodes = rollout.flag_unsound(episodes, sound & jnp.isfinite(starts).all(-1))
    return jax.tree.map(lambda leaf: leaf[0], episodes) if single else episodes


def trajectories(
    plant: Plant, policy: Policy, starts: ArrayLike, horizon: int, seed: ArrayLike = 0
) -> Trajectories:
    """Like `evaluate`, but keeps every state and input. Memory grows as starts x horizon."""
    require_count("horizon", horizon, MAX_HORIZON)
    rows = as_starts(plant, starts)
    arguments = cast_reals((plant, policy.replace(theta=theta_of(plant, policy)), rows), rows.dtype)
    return _trajectories(*replicate((*arguments, as_word("seed", seed))), horizon)


@functools.partial(jax.jit, static_argnames="horizon")
def _trajectories(
    plant: Plant, policy: Policy, starts: Array, seed: Array, horizon: int
) -> Trajectories:
    policy = policy.for_plant(plant)

    def step(lane: rollout.Lane, _: None) -> tuple[rollout.Lane, tuple[Array, Array]]:
        stepped, u = rollout.step_lane(plant, policy, lane)
        stepped = select(lane.running, stepped, lane)
        return stepped, (plant.to_row(stepped.x), jnp.where(lane.running, u, 0))

    def episode(start: Array, key: Array | None) -> Trajectories:
        first = rollout.begin_lane(plant, policy, start, key)
        last, (states, inputs) = jax.lax.scan(step, first, length=horizon)
        sound = rollout.is_sound(plant, policy) & rollout.all_finite((start, last.x))
        totals = rollout.flag_unsound(Episodes(last.cost, last.steps, ~last.running), sound)
        return Trajectories(jnp.concatenate([start[None], states]), inputs, totals)

    return jax.vmap(episode)(starts, _start_keys(plant, seed, len(starts)))
