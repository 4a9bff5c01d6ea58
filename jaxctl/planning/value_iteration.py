"""The optimal cost and policy of a low-dimensional plant, by value iteration on a mesh."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxctl.core.backend import compute_once, fuses_loops
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.mesh import Mesh
from jaxctl.core.randomness import restart_keys
from jaxctl.core.ranges import require_count, require_real
from jaxctl.core.resources import require_memory
from jaxctl.core.trees import any_nan, cast_reals, count_numbers, in_groups, is_real, take
from jaxctl.engine.evaluate import draw_starts, trajectories
from jaxctl.planning.mesh_policy import MeshPolicy, identity, tabulated
from jaxctl.planning.value_policy import Outcome, ValuePolicy
from jaxctl.plants.base import Plant, State
from jaxctl.plants.random_walks import any_input, noise_samples
from jaxctl.plants.stepping import step_plant

_MOST_POINTS, _USUAL_POINTS = 2**25, 2**16
_SWEEPS_PER_CHECK = 20
_RUN = 128
# Noise gets as many samples as keep the mesh's points times samples under this.
_SAMPLED_POINTS = 2**19
# The episodes that must keep to the mesh, and how often that may grow.
_EPISODES, _EPISODE_STEPS, _MOST_MESHES = 256, 500, 6


def value_iteration(
    plant: Plant | str,
    points: int | tuple[int, ...] | None = None,
    discount: float = 1.0,
    tolerance: float = 1e-3,
    max_sweeps: int = 10_000,
    dtype: DTypeLike = np.float32,
) -> ValuePolicy:
    """The optimal policy of `plant`, on a mesh with multilinear interpolation. It cannot be jitted.

    A real axis has `points` points, by default 65,536 in all, and an integer axis has one for each
    value. The mesh covers the bounds, and grows until the policy's episodes keep within it. Later
    costs are weighed by `discount`, and computed in `dtype`. If episodes never end, a discount of
    1 minimises the mean cost of a step. It stops when a sweep changes no cost by more than
    `tolerance` times a typical step's cost, and fails after `max_sweeps`.

    >>> policy = jaxctl.value_iteration("mountain_car", points=128)
    >>> round(float(policy.cost_to_go((0.4, 0.06))))
    2
    """
    plant = resolve("plant", plant, Plant)
    require_real("discount", discount, {"least": 0, "most": 1})
    require_real("tolerance", tolerance, {"above": 0})
    require_count("max_sweeps", max_sweeps, 2**30)
    for policy, change, escaping in growing_meshes(
        plant, points, discount, tolerance, max_sweeps, dtype
    ):
        if not change <= tolerance:
            raise InputError(
                f"value iteration still changes by {change:g} after {max_sweeps:,} sweeps; "
                "if only some episodes end, give a discount below 1"
            )
        if not escaping:
            return policy
    raise InputError(
        f"the best policy's episodes leave the mesh along {escaping[0]}, however far that grows, "
        "so it may not be optimal; limit that variable in step, or end the episode in done"
    )


def growing_meshes(
    plant: Plant, points: Any, discount: float, tolerance: float, max_sweeps: int, dtype: DTypeLike
) -> Iterator[tuple[ValuePolicy, float, list[str]]]:
    """On ever wider meshes: the policy, its last change, and the variables that leave the mesh."""
    if plant.unwrapped is not plant:
        raise InputError("value iteration would see what a wrapper hides; give it plant.unwrapped")
    ends, whole = plant.bounds_rows, np.array(plant.whole_numbers)
    for name in np.compress(~np.isfinite(ends).all(0), plant.variable_names):
        raise InputError(f"value iteration needs finite bounds, and {name} has none")
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    plant = cast_reals(plant, dtype)
    for _ in range(_MOST_MESHES):
        mesh = Mesh(ends[0].astype(dtype), ends[1].astype(dtype), _cells(points, ends, whole))
        corners = math.prod(count + 1 for count in mesh.shape)
        samples = int(np.clip(_SAMPLED_POINTS // corners, 8, 256)) if plant.noisy else 1
        require_memory(32 * corners * samples * (3 + len(whole)), f"{corners:,} points", True)
        noise = _representative_noise(plant, samples) if plant.noisy else None
        policy = ValuePolicy(None, plant, mesh, dtype.type(discount), noise)
        any_end, open_sides, unit, largest = jax.device_get(_survey(policy))
        if open_sides.any():
            policy = policy.replace(penalty=largest)
        # A goal's costs settle fastest in place. Elsewhere all must move together.
        in_place = bool(any_end) and plant.done_is_goal and policy.has_few_inputs
        values, change = _solve(policy, unit, tolerance, max_sweeps, in_place, bool(any_end))
        if np.isnan(change):
            raise InputError("value iteration met NaN: the plant or its cost is not finite")
        policy = policy.replace(theta=values)
        crossed = open_sides & _sides_reached(policy) if open_sides.any() else open_sides
        yield policy, float(change), list(np.compress(crossed.any(0), plant.variable_names))
        growth = np.where(whole, np.ceil(np.diff(ends, axis=0) / 3), np.diff(ends, axis=0) / 3)
        ends = ends + crossed * growth * [[-1], [1]]


def _cells(points: Any, ends: np.ndarray, whole: np.ndarray) -> tuple[int, ...]:
    values = np.where(whole, ends[1] - ends[0] + 1, 1)
    if points is None:
        points = max(3, int((_USUAL_POINTS / values.prod()) ** (1 / max(1, (~whole).sum()))) | 1)
    counts = list(points) if isinstance(points, Iterable) else [points] * len(whole)
    for count in counts:
        require_count("points", count, _MOST_POINTS, least=2)
    if len(counts) != len(whole) or np.where(whole, values, counts).prod() > _MOST_POINTS:
        raise InputError(f"points must give {len(whole)} axes and at most 2^25 in all")
    return tuple(int(count) - 1 for count in np.where(whole, values, counts))


@functools.partial(jax.jit, static_argnums=1)
def _representative_noise(plant: Plant, count: int) -> Any:
    """`count` samples. Many more are drawn, so that these can have the right spread."""
    many = noise_samples(plant, 64 * count)
    lone = count_numbers(many) == 64 * count

    def thinned(draws: Array) -> Array:
        few = jnp.sort(draws, 0)[32::64] if lone else draws[:count]
        if not is_real(draws) or (lone and count > 64):
            return few
        spread = draws.std(0) / jnp.where(few.std(0) > 0, few.std(0), 1)
        return jnp.clip(draws.mean(0) + (few - few.mean(0)) * spread, draws.min(0), draws.max(0))

    return jax.tree.map(thinned, many)


@jax.jit
def _survey(policy: ValuePolicy) -> tuple[Array, Bool[Array, "2 state"], Array, Array]:
    """Whether any step ends, the sides that any leaves by, and a typical and the largest cost."""
    plant, (low, high) = policy.plant, (policy.mesh.low, policy.mesh.high)

    def step(key: Array) -> Any:
        state_key, input_key, noise_key = jax.random.split(key, 3)
        # Many of these states lie on a side.
        row = jnp.clip(
            low + (high - low) * jax.random.uniform(state_key, low.shape, low.dtype, -0.1, 1.1),
            low,
            high,
        )
        x = plant.to_state(row)
        step = step_plant(plant, x, any_input(plant, input_key), lambda: noise_key)
        ends = step.done | plant.done(x)
        return ends, jnp.where(ends, 0, policy.overshoot(step.x)), jnp.abs(step.cost)

    ends, overshoots, costs = jax.vmap(step)(restart_keys(np.uint32(0), jnp.arange(2**14)))
    sides = jnp.stack([(overshoots < 0).any(0), (overshoots > 0).any(0)])
    typical = jnp.nan_to_num(jnp.exp(jnp.log(costs).mean(where=costs > 0)), nan=1)
    return ends.any() | plant.declares_done, sides, typical, costs.max()


class _StateTable(MeshPolicy):
    def observe(self, plant: Plant, x: State) -> State:
        return x


def _sides_reached(policy: ValuePolicy) -> Bool[np.ndarray, "2 state"]:
    """The sides of the mesh that the policy's episodes pass, or come close to."""
    low, high = np.asarray(policy.mesh.low), np.asarray(policy.mesh.high)
    starts = draw_starts(policy.plant, _EPISODES, dtype=low.dtype)
    # Looking ahead over many samples of noise would take longer than the solving did.
    acting = (
        policy
        if policy.noise is None
        else _StateTable(**vars(tabulated(policy, identity(policy.plant))))
    )
    rows = np.asarray(trajectories(policy.plant, acting, starts, _EPISODE_STEPS).states)
    cell = (high - low) / np.minimum(policy.mesh.shape, 50)
    return ~np.array([rows.min((0, 1)) >= low + cell, rows.max((0, 1)) <= high - cell])


@functools.partial(jax.jit, static_argnames=("in_place", "any_end"))
def _solve(
    policy: ValuePolicy,
    unit: Array,
    tolerance: float,
    max_sweeps: int,
    in_place: bool,
    any_end: bool,
) -> tuple[Float[Array, " corners"], Float[Array, ""]]:
    """The costs, and their largest change in the last full sweep, in typical steps' costs.

    Corners are updated in runs of neighbours. With few inputs, every one's outcome is kept. With
    many, only the best one's is, and it is found again at each check (modified policy iteration).
    """
    plant, corners = policy.plant, policy.mesh.corners().astype(unit.dtype)
    runs = in_groups(corners, _RUN if fuses_loops() else len(corners))

    def outcomes_at(values: Array, row: Array) -> list[Outcome]:
        x, now = plant.to_state(row), policy.replace(theta=values.ravel())
        outcomes = [
            now.outcome(x, u) for u in (plant.choices if policy.has_few_inputs else [now.act(x)])
        ]
        # An episode that is over costs nothing more.
        zeroed: Callable = functools.partial(jnp.where, plant.done(x), 0)
        return [
            Outcome(zeroed(cost), zeroed(weight), corner, places)
            for cost, weight, corner, places in outcomes
        ]

    def updated(values: Array, outcomes: list[Outcome]) -> Array:
        costs = map(policy.replace(theta=values.ravel()).expected, outcomes)
        return compute_once(functools.reduce(jnp.minimum, costs))

    def sweep(values: Array, outcomes: list[Outcome], order: Array, count: Any) -> Array:
        if not in_place:
            new = updated(values, outcomes)
            # Without ends, only differences matter. The damping stops a cycle from swinging.
            return new if any_end else (0.9 * new + 0.1 * values) - values.min()

        def update(turn: Array, values: Array) -> Array:
            new = updated(values, take(outcomes, order[turn]))
            return jax.lax.dynamic_update_index_in_dim(values, new, order[turn], 0)

        return jax.lax.fori_loop(0, count, update, values)

    def all_outcomes(values: Array) -> list[Outcome]:
        at_run = functools.partial(jax.vmap(outcomes_at, (None, 0)), values)
        return jax.vmap(at_run)(runs) if policy.has_few_inputs else jax.lax.map(at_run, runs)

    def sweeps(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        done, values, _, every_run = carry
        outcomes = kept or all_outcomes(values)
        swept = sweep(values, outcomes, every_run, len(runs))
        change = swept - values if any_end else swept - values - (swept - values).min()
        noticeable = jnp.maximum(unit, 8 * jnp.finfo(unit.dtype).eps / tolerance * jnp.abs(swept))
        changes = (jnp.abs(change) / noticeable).max(1)
        # Settled runs are skipped. Sweeping to and fro carries costs along paths of any direction.
        moving = changes > tolerance / _SWEEPS_PER_CHECK
        forward, count = jnp.flatnonzero(moving, size=len(runs)).astype(jnp.uint32), moving.sum()
        orders = jnp.stack([forward, jnp.roll(forward[::-1], count)])
        # The fewer runs still move, the more sweeps are worth the full one that checks them.
        turns = jnp.clip(2 * len(runs) // (count + 1), 4, 200) if in_place else _SWEEPS_PER_CHECK
        values = jax.lax.fori_loop(
            1, turns, lambda turn, now: sweep(now, outcomes, orders[turn % 2], count), swept
        )
        done += jnp.minimum(turns, _SWEEPS_PER_CHECK).astype(done.dtype)
        return done, values, changes, every_run[::-1]

    first = jnp.full(runs.shape[:2], jnp.where(any_nan(plant), jnp.nan, 0), unit.dtype)
    kept = all_outcomes(first) if policy.has_few_inputs else None
    if in_place and kept:
        # From above, a goal's cost crosses the mesh in one sweep. But a free step could make never
        # arriving the best policy, which only a start from below would find.
        free = jnp.stack([((each.cost <= 0) & (each.weight > 0)).any() for each in kept]).any()
        first += jnp.where(free, 0, unit / jnp.maximum(1 - policy.discount, 1e-3))
    _, values, changes, _ = jax.lax.while_loop(
        lambda carry: (carry[0] < max_sweeps) & (carry[2].max() > tolerance),
        sweeps,
        (
            jnp.int32(0),
            first,
            jnp.full_like(first[:, 0], jnp.inf),
            jnp.arange(len(runs), dtype=jnp.uint32),
        ),
    )
    values = values.ravel()[: len(corners)]
    change = jnp.where(jnp.isfinite(values).all(), changes.max(), jnp.nan)
    return values if any_end else values - values.min(), change
