"""A plant's linear model at a point, and the search for its equilibrium."""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve
from jaxctl.core.trees import as_vector, cast_reals, host_row
from jaxctl.plants.base import Plant
from jaxctl.plants.inputs import input_ranges, input_shape
from jaxctl.plants.random_walks import noise_samples
from jaxctl.plants.stepping import advance

_NOISE_SAMPLES, _NEWTON_STARTS, _NEWTON_STEPS = 4096, 12, 40
# In halves of a variable's range: how far from rest an equilibrium may be.
_AT_REST = 1e-7
# JAX's arrays while they are computed, and NumPy's afterwards.
Values = Array | np.ndarray


class Expansion(NamedTuple):
    """A plant's step, cost and observation near one point: the state's row, and then the input."""

    after: Float[Values, " state"]
    slopes: Float[np.ndarray, "state point"]
    cost: Float[Values, ""]
    gradient: Float[np.ndarray, " point"]
    hessian: Float[np.ndarray, "point point"]
    seen: Float[Values, " observation"]
    seen_slopes: Float[np.ndarray, "observation state"]
    done: Bool[Values, ""]


def scipy_linalg() -> Any:
    """Importing SciPy is slow, so it waits until it is needed."""
    return importlib.import_module("scipy.linalg")


@jax.jit
def _expansion(plant: Plant, point: Float[Array, " point"]) -> Expansion:
    size, noise = plant.state_size, _mean_noise(plant)

    def step(point: Array) -> tuple[Array, Array]:
        x, u = plant.to_state(point[:size]), point[size:].reshape(input_shape(plant.actions))
        after = advance(plant, x, u, *noise)
        return plant.to_row(after), plant.cost(x, u, after) + 0 * point[0]

    def seen(row: Array) -> Array:
        return as_vector(plant.observe(plant.to_state(row)), row.dtype)

    def slopes(point: Array) -> tuple[Array, Any]:
        found = jax.jacfwd(step)(point)
        return found[1], found

    hessian, (jacobian, gradient) = jax.jacfwd(slopes, has_aux=True)(point)
    (after, cost), row = step(point), point[:size]
    done = plant.done(plant.to_state(row))
    return Expansion(
        after, jacobian, cost, gradient, hessian, seen(row), jax.jacfwd(seen)(row), done
    )


def _mean_noise(plant: Plant) -> list[Any]:
    def mean(draws: Array) -> Array:
        # A mean that only the sampling moved from zero is zero.
        chance = jnp.abs(draws.mean(0)) < 4 * draws.std(0) / math.sqrt(len(draws))
        return jnp.where(chance, 0, draws.mean(0))

    return [jax.tree.map(mean, noise_samples(plant, _NOISE_SAMPLES))] if plant.noisy else []


def expander(plant: Plant) -> Callable[[np.ndarray], Expansion]:
    """The plant's `Expansion` at any point, in float64."""
    for name in np.compress(plant.whole_numbers, plant.variable_names)[:1]:
        raise InputError(f"{name} is a whole number, so the plant has no linear model")

    def expand(point: np.ndarray) -> Expansion:
        with jax.enable_x64(True):
            return jax.device_get(_expansion(cast_reals(plant, np.float64), point))

    return expand


def _point(plant: Plant, x: Any, u: Any) -> np.ndarray:
    x, u = host_row(x), host_row(u)
    if (len(x), len(u)) != (sizes := (plant.state_size, len(input_ranges(plant.actions)))):
        raise InputError(
            "x and u need {} and {} numbers, not {} and {}".format(*sizes, len(x), len(u))
        )
    return np.concatenate([x, u])


def linearize(plant: Plant | str, x: Any, u: Any) -> tuple[np.ndarray, np.ndarray]:
    """A and B: the slopes of `plant`'s step at the state `x` and the input `u`, with mean noise.

    `x` is a state or its row. The matrices are float64, [state, state] and [state, inputs].

    >>> jaxctl.linearize("pendulum", x=[0, 0], u=0)[0].round(4).tolist()
    [[1.0375, 0.05], [0.75, 1.0]]
    """
    plant = resolve("plant", plant, Plant)
    slopes = expander(plant)(_point(plant, x, u)).slopes
    return slopes[:, : len(slopes)], slopes[:, len(slopes) :]


def point_ranges(plant: Plant) -> tuple[np.ndarray, np.ndarray]:
    """The middle and half the width of each variable's range, and then of each input's."""
    ends = np.hstack([plant.bounds_rows, np.array(input_ranges(plant.actions), float).T])
    ends = np.where(np.isfinite(ends).all(0), ends, [[-1], [1]])
    return ends.mean(0), np.where(ends[1] > ends[0], (ends[1] - ends[0]) / 2, 1)


def made_positive(matrix: np.ndarray, floor: float) -> np.ndarray:
    """The symmetric `matrix` with each eigenvalue made at least `floor` times the largest."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(np.abs(values), floor * (np.abs(values).max() or 1))) @ vectors.T


def find_equilibrium(plant: Plant, x: Any, u: Any) -> np.ndarray:
    """The cheapest point of rest that Newton's method finds, holding `x` and `u` if given."""
    expand, (middle, half), size = expander(plant), point_ranges(plant), plant.state_size
    given = _point(plant, middle[:size] if x is None else x, middle[size:] if u is None else u)
    free = np.repeat([x is None, u is None], [size, len(half) - size])
    best, least = None if free.any() else given, np.inf
    shifts = np.random.default_rng(0).uniform(-1, 1, (_NEWTON_STARTS * free.any(), len(half)))
    for number, shift in enumerate(shifts):
        point = given + half * shift * free * (number > 0)
        for _ in range(_NEWTON_STEPS):
            if not np.isfinite(host_row(near := expand(point))).all():
                break
            drift = (near.after - point[:size]) / half[:size]
            rest = ((near.slopes - np.eye(size, len(half))) * half / half[:size, None])[:, free]
            curve = made_positive((half * near.hessian * half[:, None])[free][:, free], 1e-9)
            # The shortest move to rest, and then the best move among the points of rest.
            move, along = (
                -np.linalg.lstsq(rest, drift, 1e-10)[0],
                scipy_linalg().null_space(rest, 1e-10),
            )
            pull = along.T @ ((half * near.gradient)[free] + curve @ move)
            move -= along @ np.linalg.solve(along.T @ curve @ along, pull)
            before, point = point, point.copy()
            point[free] += half[free] * move / max(1, 2 * np.abs(move).max())
            point = np.where(free, np.clip(point, middle - half, middle + half), point)
            if np.abs((point - before) / half).max() < 1e-10:
                cheaper = near.cost < least - 1e-6 * np.abs(curve).max()
                if np.abs(drift).max() < _AT_REST and cheaper and not near.done:
                    best, least = before, float(near.cost)
                break
    if best is None:
        raise InputError(f"no equilibrium of {type(plant).__name__} was found; give x and u")
    return best
