"""The optimal cost and policy of a low-dimensional plant, by value iteration on a mesh."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.engine.rollout import any_nan
from jaxctl.errors import InputError, require_count
from jaxctl.mesh import Mesh
from jaxctl.plants.base import Plant, State
from jaxctl.policies.base import Policy, greedy, pick
from jaxctl.struct import Real, cast_reals

_MOST_POINTS = 2**25
_SWEEPS_PER_CHECK = 10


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

    Sweeps go on until none changes a cost by more than `tolerance`. This cannot be jitted.
    """
    if plant.noisy:
        raise InputError("value iteration needs a plant without noise")
    counts = (points,) * plant.state_size if isinstance(points, int) else points
    for count in counts:
        require_count("points", count, _MOST_POINTS, least=2)
    if len(counts) != plant.state_size or np.prod(counts, dtype=float) > _MOST_POINTS:
        raise InputError(f"points must give {plant.state_size} axes and at most 2^25 in all")
    mesh = Mesh(*plant.bounds, tuple(count - 1 for count in counts))
    plant, mesh, rate = cast_reals((plant, mesh, discount), jax.dtypes.canonicalize_dtype(dtype))
    outcomes, values = _prepare(plant, mesh, rate)
    for _ in range(0, max_sweeps, _SWEEPS_PER_CHECK):
        # A loop on the host: XLA spreads a plain sweep over the cores, but not one inside a loop.
        for _ in range(_SWEEPS_PER_CHECK):
            before, values = values, _sweep(mesh, values, outcomes)
        change = float(_largest_change(before, values))
        if not np.isfinite(change):
            raise InputError("value iteration met NaN: the plant or its cost is not finite")
        if change <= tolerance:
            return ValuePolicy(values, plant, mesh, discount)
    raise InputError(
        f"value iteration still changes by {change:g} after {max_sweeps:,} sweeps; "
        "if some state cannot end its episode, give a discount below 1"
    )


@jax.jit
def _prepare(plant: Plant, mesh: Mesh, discount: Array) -> tuple[list[Any], Array]:
    def at(row: Array) -> list[Any]:
        x = plant.to_state(row)
        # An episode that is over costs nothing more.
        return [
            (jnp.where(plant.done(x), 0, cost), jnp.where(plant.done(x), 0, weight), place)
            for cost, weight, place in _outcomes(plant, mesh, discount, x)
        ]

    corners = mesh.corners().astype(discount.dtype)
    return jax.vmap(at)(corners), jnp.full_like(
        corners[:, 0], jnp.where(any_nan(plant), jnp.nan, 0)
    )


@jax.jit
def _sweep(mesh: Mesh, values: Array, outcomes: list[Any]) -> Array:
    return functools.reduce(jnp.minimum, _action_costs(mesh, values, outcomes))


@jax.jit
def _largest_change(before: Array, after: Array) -> Array:
    return jnp.abs(after - before).max()
