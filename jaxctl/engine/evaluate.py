"""Running finished policies: many episodes' totals, or a few episodes step by step."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, UInt32

from jaxctl.core.backend import with_derivative_of
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.randomness import as_seed, as_word, restart_keys
from jaxctl.core.ranges import MAX_HORIZON, require_count
from jaxctl.core.resources import require_memory
from jaxctl.core.trees import (
    as_vector,
    cast_reals,
    count_numbers,
    count_rows,
    in_groups,
    is_traced,
    take,
)
from jaxctl.engine.devices import map_blocks, replicate
from jaxctl.engine.episodes import (
    THETA,
    ClosedLoop,
    Episodes,
    Lane,
    bank_cost,
    begin_lane,
    step_and_hold,
    unless_finite,
)
from jaxctl.engine.rollout import run_tile
from jaxctl.engine.tiling import for_gradients, plan_tiles, policies_to_lanes, to_tiles
from jaxctl.plants.base import Plant
from jaxctl.plants.starts import as_starts
from jaxctl.plants.stepping import draw_start, needs_keys
from jaxctl.policies.base import Policy, as_theta, theta_of

# Enough tiles in a block to hide its set-up, and few enough to share one policy among devices.
_TILES_PER_BLOCK = 32


class Trajectories(NamedTuple):
    states: Float[Array, "starts horizon+1 state"]
    """The last state repeats once an episode is over."""
    inputs: Float[Array, "starts horizon *input"]
    """As the plant got them, and zero once an episode is over."""
    episodes: Episodes


def draw_starts(
    plant: Plant | str, count: int, seed: ArrayLike = 0, dtype: DTypeLike = np.float32
) -> Float[Array, "count state"]:
    """`count` starts from `plant`'s own `reset`, which follow from `seed`, as rows of `dtype`."""
    plant, dtype = resolve("plant", plant, Plant), jax.dtypes.canonicalize_dtype(dtype)
    require_count("count", count, 2**28)
    require_memory(count * (plant.state_size + 2) * dtype.itemsize, f"{count:,} starts", True)
    return _draw_starts(cast_reals(plant, dtype), as_seed(seed), count, dtype)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _draw_starts(plant: Plant, seed: Array, count: int, dtype: np.dtype) -> Array:
    keys = restart_keys(seed, jnp.arange(count))
    return jax.vmap(lambda key: as_vector(draw_start(plant, key, dtype), dtype))(keys)


def as_thetas(thetas: Any, like: Any) -> Any:
    """Several parameters shaped like `like`: a list of them, or one pytree with a leading axis."""
    structure: Any = jax.tree.structure(like)
    thetas, shapes = as_theta(thetas), [leaf.shape for leaf in jax.tree.leaves(like)]
    if type(thetas) is list and structure != jax.tree.structure(thetas):
        thetas = jax.tree.map(lambda *leaves: jnp.stack(leaves), *thetas)
    given = [leaf.shape for leaf in jax.tree.leaves(thetas)]
    rows = given[0][:1] if given else ()
    if (
        structure != jax.tree.structure(thetas)
        or given != [(*rows, *s) for s in shapes]
        or rows < (1,)
    ):
        raise InputError(f"thetas must be one or more rows of shape {shapes}, not {given}")
    return thetas


def _prepare(plant: Any, policy: Any, starts: Any, horizon: int) -> tuple[ClosedLoop, Any, Any]:
    """The loop without its theta, that theta, and the starts as rows."""
    plant, policy = resolve("plant", plant, Plant), resolve("policy", policy, Policy)
    require_count("horizon", horizon, MAX_HORIZON)
    loop = ClosedLoop(plant, policy.replace(theta=None))
    return loop, theta_of(plant, policy), as_starts(plant, starts)


def _noise_keys(plant: Plant, seed: Array, rows: Array) -> UInt32[Array, "starts 2"] | None:
    return jax.random.key_data(restart_keys(seed, rows)) if needs_keys(plant) else None


def evaluate(
    plant: Plant | str,
    policy: Policy | str,
    starts: ArrayLike,
    horizon: int,
    thetas: Any = None,
    seed: ArrayLike = 0,
    first_row: int = 0,
) -> Episodes:
    """Run `policy` on `plant` from each of `starts[K, state]`, for at most `horizon` steps.

    The results are [K]. With `thetas[P, ...]`, the policy runs with each of them, and the results
    are [P, K]. The precision is that of `starts`. Any noise follows from `seed` and the start's
    row, counted from `first_row`. JAX can differentiate the cost with respect to any real input.

    >>> def cost(gain):
    ...     policy = jaxctl.LinearPolicy(jnp.array([0, 0, -gain, -4.0]))
    ...     return jaxctl.evaluate("pendulum", policy, [[0.1, 0.0]], horizon=100).cost[0]
    >>> bool(jax.grad(cost)(4.0) < 0)
    True
    """
    (loop, theta, rows), single = _prepare(plant, policy, starts, horizon), thetas is None
    thetas = theta if single else as_thetas(thetas, theta)
    episodes = len(rows) * (1 if single else count_rows(thetas))
    require_memory(episodes * 32, f"{episodes:,} episodes", on_device=True)
    words = as_seed(seed), as_word("first_row", first_row)
    arguments = replicate((loop, thetas, rows, *words), dtype=rows.dtype)
    return _evaluate(*arguments, horizon=horizon, single=single)


@functools.partial(jax.jit, static_argnames=("horizon", "single"))
def _evaluate(loop: ClosedLoop, thetas: Any, *rest: Array, horizon: int, single: bool) -> Episodes:
    fast = functools.partial(_run_all, horizon=horizon)
    run = with_derivative_of(functools.partial(fast, differentiable=True), fast)
    return take(run(loop, take(thetas, None), *rest), 0) if single else run(loop, thetas, *rest)


def _run_all(
    loop: ClosedLoop,
    thetas: Any,
    starts: Array,
    seed: Array,
    first_row: Array,
    horizon: int,
    differentiable: bool = False,
) -> Episodes:
    """Each job is one tile's policies from one slab of the starts."""
    policies, count = count_rows(thetas), len(starts)
    tiling = plan_tiles(count, size := count_numbers(thetas) // policies, policies)
    tiling = for_gradients(tiling, count, size) if differentiable else tiling
    tiles = math.ceil(count / tiling.starts)
    for_each_device = jax.local_device_count() / math.ceil(policies / tiling.policies)
    slabs = math.ceil(max(tiles / _TILES_PER_BLOCK, for_each_device))
    slab_size = math.ceil(tiles / slabs) * tiling.starts
    keys = _noise_keys(loop.plant, seed, first_row + jnp.arange(count, dtype=jnp.uint32))
    in_slabs = jax.tree.map(lambda leaf: in_groups(leaf, slab_size), (starts, keys))
    in_rows = jax.tree.map(lambda leaf: in_groups(leaf, tiling.policies), thetas)
    rows, slabs = count_rows(in_rows), count_rows(in_slabs)

    def work(shared: Any, job: Array) -> Episodes:
        loop, in_rows, in_slabs = shared
        row, slab = job[0] // slabs, job[0] % slabs
        overrides = {THETA: policies_to_lanes(take(in_rows, row), tiling)}
        used = jnp.ones(tiling.width, bool)
        lanes = jax.lax.map(
            lambda tile: run_tile(loop, overrides, tile[0], tile[1], used, horizon, tiling),
            jax.tree.map(lambda leaf: to_tiles(leaf[slab][None], tiling), in_slabs),
        )
        return jax.tree.map(lambda leaf: leaf.reshape(1, -1, tiling.policies), lanes)

    def by_policy(leaf: Array) -> Array:
        turned = jnp.moveaxis(leaf.reshape(rows, -1, tiling.policies), 2, 1)
        return turned.reshape(rows * tiling.policies, -1)[:policies, :count]

    jobs = jnp.arange(rows * slabs)
    blocks = map_blocks(work, (loop, in_rows, in_slabs), jobs, 1, True, differentiable)
    finite = jax.vmap(lambda theta: loop.bind({THETA: theta}).is_finite())(thetas)
    return unless_finite(jax.tree.map(by_policy, blocks), finite[:, None])


def trajectories(
    plant: Plant | str, policy: Policy | str, starts: ArrayLike, horizon: int, seed: ArrayLike = 0
) -> Trajectories:
    """Like `evaluate`, with the same arguments, but keeps every state and input."""
    loop, theta, rows = _prepare(plant, policy, starts, horizon)
    needed = 3 * len(rows) * (loop.plant.state_size + 1) * horizon * rows.dtype.itemsize
    require_memory(needed, f"{len(rows):,} starts x {horizon:,} steps", on_device=True)
    arguments = *cast_reals((loop, theta, rows), rows.dtype), as_seed(seed)
    # Every device would compute and hold the same, so a large job gets only one.
    alone = needed > 2**24 and not is_traced(arguments)
    return _trajectories(*replicate(arguments, 1 if alone else None), horizon)


@functools.partial(jax.jit, static_argnames="horizon")
def _trajectories(
    loop: ClosedLoop, theta: Any, starts: Array, seed: Array, horizon: int
) -> Trajectories:
    loop = loop.bind({THETA: theta})

    def record(carry: tuple[Array, Lane, Array], _: None) -> tuple[Any, tuple[Array, Array]]:
        total, lane, row = carry
        after, step = step_and_hold(loop, lane, horizon)
        row = jnp.where(lane.running, loop.plant.to_row(step.x), row).astype(row.dtype)
        u = jnp.where(lane.running, jnp.asarray(step.u), 0)
        return (*bank_cost(total, after), row), (row, u)

    def episode(start: Array, key: Array | None) -> Trajectories:
        lane = begin_lane(loop, start, key)
        start = loop.plant.to_row(lane.x).astype(start.dtype)
        first = jnp.zeros_like(lane.cost), lane, start
        (total, lane, _), (states, inputs) = jax.lax.scan(record, first, length=horizon)
        totals = unless_finite(lane._replace(cost=total + lane.cost).totals(), loop.is_finite())
        return Trajectories(jnp.concatenate([start[None], states]), inputs, totals)

    return jax.vmap(episode)(starts, _noise_keys(loop.plant, seed, jnp.arange(len(starts))))
