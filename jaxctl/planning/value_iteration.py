"""The optimal cost and policy of a low-dimensional plant, by value iteration on a mesh."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once, fuses_loops
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve, setting
from jaxctl.core.mesh import Mesh
from jaxctl.core.ranges import require_count, require_real
from jaxctl.core.struct import Real
from jaxctl.core.trees import any_nan, cast_reals, in_groups
from jaxctl.plants.base import Plant, State
from jaxctl.plants.stepping import step_plant
from jaxctl.policies.base import Policy

_MOST_POINTS = 2**25
_SWEEPS_PER_CHECK = 20
_RUN = 128


def _outcomes(plant: Plant, mesh: Mesh, discount: Real, x: State) -> list[Any]:
    """For each action: its cost, the weight of what follows, and where that lies on the mesh."""
    steps = [step_plant(plant, x, u, lambda: None) for u in plant.choices]  # type: ignore[arg-type,return-value]
    return [(step.cost, jnp.where(step.done, 0, discount), mesh.stencil(step.x)) for step in steps]


def _action_costs(mesh: Mesh, values: Array, outcomes: list[Any]) -> list[Array]:
    return [cost + weight * mesh.interpolate(values, *place) for cost, weight, place in outcomes]


class ValuePolicy(Policy, name="value"):
    """Looks one step ahead on the costs `theta[corner]` of `mesh`. It sees the whole state."""

    plant: Plant = setting(help="the model that it looks ahead with")
    mesh: Mesh = setting(help="the corners that theta has costs for")
    discount: Real = setting(1.0, "the weight of the next step's cost", least=0, most=1)

    def cost_to_go(self, x: State) -> Float[Array, ""]:
        return self.mesh.interpolate(jnp.asarray(self.theta), *self.mesh.stencil(x))

    def observe(self, plant: Plant, x: State) -> State:
        return x

    def act(self, observation: State) -> Array:
        outcomes = _outcomes(self.plant, self.mesh, self.discount, observation)
        costs = _action_costs(self.mesh, jnp.asarray(self.theta), outcomes)
        return pick(self.plant.choices, greedy([-cost for cost in costs]))


def value_iteration(
    plant: Plant | str,
    points: int | tuple[int, ...],
    discount: float = 1.0,
    tolerance: float = 1e-3,
    max_sweeps: int = 10_000,
    dtype: DTypeLike = np.float32,
) -> ValuePolicy:
    """Solve on `points` points an axis, over `plant`'s bounds, with multilinear interpolation.

    Later costs are weighed by `discount`, and computed in `dtype`. It ends when a full sweep
    changes no cost by more than `tolerance` times a typical step's cost, or fails after
    `max_sweeps`. This cannot be jitted.
    """
    if (plant := resolve("plant", plant, Plant)).noisy:
        raise InputError("value iteration needs a plant without noise")
    require_real("discount", discount, {"least": 0, "most": 1})
    require_real("tolerance", tolerance, {"above": 0})
    require_count("max_sweeps", max_sweeps, 2**30)
    counts = tuple(points) if isinstance(points, Iterable) else (points,) * plant.state_size
    for count in counts:
        require_count("points", count, _MOST_POINTS, least=2)
    if len(counts) != plant.state_size or np.prod(counts, dtype=float) > _MOST_POINTS:
        raise InputError(f"points must give {plant.state_size} axes and at most 2^25 in all")
    mesh = Mesh(plant.bounds[0], plant.bounds[1], tuple(int(count) - 1 for count in counts))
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
    """The costs, and their largest change in the last full sweep, in typical steps' costs.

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

    sizes = jnp.abs(jnp.stack([cost for cost, *_ in outcomes]))
    unit = jnp.maximum(sizes.sum() / jnp.maximum((sizes > 0).sum(), 1), jnp.finfo(sizes.dtype).tiny)

    def sweep(values: Array, order: Array, count: Any) -> Array:
        def update(turn: Array, values: Array) -> Array:
            run = order[turn]
            own = jax.tree.map(lambda leaf: leaf[run], outcomes)
            costs = jax.vmap(_action_costs, (None, None, 0))(mesh, values.ravel(), own)
            return jax.lax.dynamic_update_index_in_dim(
                values, compute_once(functools.reduce(jnp.minimum, costs)), run, 0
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
        return done + _SWEEPS_PER_CHECK, swept, jnp.abs(swept - values).max(1) / unit

    first = jnp.full(runs.shape[:2], jnp.where(any_nan(plant), jnp.nan, 0), discount.dtype)
    _, values, changes = jax.lax.while_loop(
        lambda carry: (carry[0] < max_sweeps) & (carry[2].max() > tolerance),
        sweeps,
        (jnp.int32(0), first, jnp.full_like(first[:, 0], jnp.inf)),
    )
    return values.ravel()[: len(corners)], jnp.where(
        jnp.isfinite(values).all(), changes.max(), jnp.nan
    )
