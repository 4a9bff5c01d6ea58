"""The optimal cost and policy of a low-dimensional plant, by value iteration on a mesh."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.engine.rollout import any_nan
from jaxctl.engine.tiling import in_groups
from jaxctl.errors import POSITIVE, SHARE, InputError, require_count, require_real
from jaxctl.mesh import Mesh
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy, greedy, pick
from jaxctl.struct import Real, cast_reals, fuses_loops, once

_MOST_POINTS = 2**25
_SWEEPS_PER_CHECK = 20
_RUN = 128


def _outcomes(plant: Plant, mesh: Mesh, discount: Real, x: State) -> list[Any]:
    """For each action: its cost, the weight of what follows, and where that lies on the mesh."""
    outcomes = []
    for u in map(jnp.asarray, plant.choices):
        after = plant.step(x, u)
        weight = jnp.where(plant.done(after), 0, discount)
        outcomes.append((plant.cost(x, u, after), weight, mesh.stencil(after)))
    return outcomes


def _action_costs(mesh: Mesh, values: Array, outcomes: list[Any]) -> list[Array]:
    return [cost + weight * mesh.interpolate(values, *place) for cost, weight, place in outcomes]


class ValuePolicy(Policy):
    """Looks one step ahead on the costs `theta[corner]` of `mesh`. It sees the whole state."""

    plant: Plant
    mesh: Mesh
    discount: Real = 1.0

    def cost_to_go(self, x: State) -> Float[Array, ""]:
        return self.mesh.interpolate(jnp.asarray(self.theta), *self.mesh.stencil(x))

    def observe(self, plant: Plant, x: State) -> State:
        return x

    def act(self, observation: State) -> Array:
        outcomes = _outcomes(self.plant, self.mesh, self.discount, observation)
        costs = _action_costs(self.mesh, jnp.asarray(self.theta), outcomes)
        return pick(self.plant.choices, greedy([-cost for cost in costs]))


def value_iteration(
    plant: Plant,
    points: int | tuple[int, ...],
    discount: float = 1.0,
    tolerance: float = 1e-3,
    max_sweeps: int = 10_000,
    dtype: DTypeLike = np.float32,
) -> ValuePolicy:
    """Solve on `points` points an axis, over the plant's bounds, with multilinear interpolation.

    It ends when a full sweep changes no cost by more than `tolerance`. This cannot be jitted.
    """
    if plant.noisy:
        raise InputError("value iteration needs a plant without noise")
    require_real("discount", discount, SHARE)
    require_real("tolerance", tolerance, POSITIVE)
    require_count("max_sweeps", max_sweeps, 2**30)
    counts = tuple(points) if isinstance(points, Iterable) else (points,) * plant.state_size
    for count in counts:
        require_count("points", count, _MOST_POINTS, least=2)
    if len(counts) != plant.state_size or np.prod(counts, dtype=float) > _MOST_POINTS:
        raise InputError(f"points must give {plant.state_size} axes and at most 2^25 in all")
    mesh = Mesh(*plant.bounds, tuple(int(count) - 1 for count in counts))
    plant, mesh, rate = cast_reals((plant, mesh, discount), jax.dtypes.canonicalize_dtype(dtype))
    values, change = _solve(plant, mesh, rate, tolerance, max_sweeps)
    if not np.isfinite(change):
        raise InputError("value iteration met NaN: the plant or its cost is not finite")
    if change <= tolerance:
        return ValuePolicy(values, plant, mesh, discount)
    raise InputError(
        f"value iteration still changes by {change:g} after {max_sweeps:,} sweeps; "
        "if some state cannot end its episode, give a discount below 1"
    )


@jax.jit
def _solve(
    plant: Plant, mesh: Mesh, discount: Array, tolerance: float, max_sweeps: int
) -> tuple[Float[Array, " corners"], Float[Array, ""]]:
    """The costs, and their largest change in the last full sweep.

    Runs of neighbouring corners are updated in place. Costs settle outward from the goal, so
    between two full sweeps only the runs that still move are visited.
    """

    def outcomes_at(row: Array) -> list[Any]:
        x = plant.to_state(row)
        # An episode that is over costs nothing more.
        return [
            (jnp.where(plant.done(x), 0, cost), jnp.where(plant.done(x), 0, weight), place)
            for cost, weight, place in _outcomes(plant, mesh, discount, x)
        ]

    corners = mesh.corners().astype(discount.dtype)
    runs = in_groups(corners, _RUN if fuses_loops() else len(corners))
    outcomes = jax.vmap(jax.vmap(outcomes_at))(runs)

    def sweep(values: Array, order: Array, count: Any) -> Array:
        def update(turn: Array, values: Array) -> Array:
            run = order[turn]
            own = jax.tree.map(lambda leaf: leaf[run], outcomes)
            costs = jax.vmap(_action_costs, (None, None, 0))(mesh, values.ravel(), own)
            return jax.lax.dynamic_update_index_in_dim(
                values, once(functools.reduce(jnp.minimum, costs)), run, 0
            )

        return jax.lax.fori_loop(0, count, update, values)

    def sweeps(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        done, values, changes = carry
        moving = changes > tolerance / _SWEEPS_PER_CHECK
        # Cheap runs go first, since dear ones lead to them.
        order = jnp.argsort(jnp.where(moving, values.max(1), jnp.inf)).astype(jnp.uint32)
        values = jax.lax.fori_loop(
            1, _SWEEPS_PER_CHECK, lambda _, v: sweep(v, order, moving.sum()), values
        )
        swept = sweep(values, order, len(runs))
        return done + _SWEEPS_PER_CHECK, swept, jnp.abs(swept - values).max(1)

    first = jnp.full(runs.shape[:2], jnp.where(any_nan(plant), jnp.nan, 0), discount.dtype)
    _, values, changes = jax.lax.while_loop(
        lambda carry: (carry[0] < max_sweeps) & (carry[2].max() > tolerance),
        sweeps,
        (jnp.int32(0), first, jnp.full_like(first[:, 0], jnp.inf)),
    )
    return values.ravel()[: len(corners)], jnp.where(
        jnp.isfinite(values).all(), changes.max(), jnp.nan
    )
