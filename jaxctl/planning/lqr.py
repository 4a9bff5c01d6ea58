"""The linear-quadratic regulator."""

import math
from typing import Any

import jax
import numpy as np

from jaxctl.core.errors import InputError
from jaxctl.core.fields import resolve, setting
from jaxctl.core.trees import host_row
from jaxctl.engine.evaluate import trajectories
from jaxctl.planning.linear_model import (
    expander,
    find_equilibrium,
    made_positive,
    point_ranges,
    scipy_linalg,
)
from jaxctl.plants.base import Plant
from jaxctl.plants.layout import marked
from jaxctl.plants.wrappers import Randomized
from jaxctl.policies.linear import LinearPolicy
from jaxctl.policies.scaled import with_own_ranges


class LQRPolicy(LinearPolicy, name="lqr"):
    """The `LinearPolicy` that gives u - gain (state - x), near the equilibrium (x, u)."""

    gain: Any = setting(None, "K, as [inputs, state], in the plant's own units")
    x: Any = setting(None, "the equilibrium's state, as a row")
    u: Any = setting(None, "and its input")


def _square(name: str, weights: Any, size: int) -> np.ndarray:
    weights = np.asarray(weights, np.float64)
    if weights.shape not in ((), (size,), (size, size)) or not np.isfinite(weights).all():
        raise InputError(f"{name} must be a number, {size} numbers or a {size} x {size} matrix")
    return weights if weights.ndim == 2 else np.eye(size) * weights


def regulator(plant: Plant, point: np.ndarray, q: Any, r: Any) -> tuple[np.ndarray, np.ndarray]:
    """The gain K; and the matrix that weighs an input's departure from its advice in the cost."""
    near, half, size = expander(plant)(point), point_ranges(plant)[1], plant.state_size
    units = np.outer(half, half)
    # Where the cost is flat, Bryson's rule weighs each variable by its range.
    weights = near.hessian / 2 * units if np.any(near.hessian[:size]) else np.eye(len(half))
    for name, given, part in (("q", q, slice(size)), ("r", r, slice(size, None))):
        if given is not None:
            weights[part], weights[:, part] = 0, 0
            weights[part, part] = _square(name, given, len(half[part])) * units[part, part]
    weights, slopes = made_positive(weights, 1e-12), near.slopes * half / half[:size, None]
    (a, b), scale = np.hsplit(slopes, [size]), weights.max()
    (q, cross), r = np.hsplit(weights[:size] / scale, [size]), weights[size:, size:] / scale
    try:
        future = scipy_linalg().solve_discrete_are(a, b, q, r, s=cross)
        effort = r + b.T @ future @ b
        gain = np.linalg.solve(effort, b.T @ future @ a + cross.T)
        if np.abs(np.linalg.eigvals(a - b @ gain)).max() > 1 - 1e-9:
            raise ValueError("the closed loop is not stable")
    except (np.linalg.LinAlgError, ValueError) as error:
        raise InputError(
            f"no linear rule holds {type(plant).__name__} at {point[:size].round(6).tolist()}: "
            "its inputs do not reach some drifting or unstable motion there"
        ) from error
    return half[size:, None] * gain / half[:size], scale * effort / units[size:, size:]


def lqr(
    plant: Plant | str, q: Any = None, r: Any = None, x: Any = None, u: Any = None
) -> LQRPolicy:
    """The policy that is optimal for `plant`'s linear model at the equilibrium (`x`, `u`).

    What is not given of those is searched for: the cheapest point of rest within the bounds. `q`
    and `r` weigh the state and the input, each as a matrix, its diagonal or a number. By default
    they are the curvature of the plant's own cost, or where that is flat, 1 / range^2.

    >>> jaxctl.lqr("pendulum").gain.round(1).tolist()
    [[19.7, 5.3]]
    """
    plant = resolve("plant", plant, Plant)
    while isinstance(plant, Randomized):
        plant = plant.plant
    point, size = find_equilibrium(plant, x, u), plant.state_size
    near, gain = expander(plant)(point), regulator(plant, point, q, r)[0]
    (middle, half), (low, high) = point_ranges(plant), map(host_row, plant.observation_bounds)
    wraps = host_row(marked(plant.blank_state, plant.periodic, "periodic")) > 0
    on_seam = (
        wraps
        & (np.abs(point - middle) > 0.999 * half)[:size]
        & np.isclose(near.seen_slopes, 1).any(0)
    )
    for name in np.compress(on_seam & (len(low) == size), plant.variable_names):
        raise InputError(f"the equilibrium lies where {name} wraps around; shift its bounds")
    sight = near.seen_slopes * half[:size] / ((high - low) / 2)[:, None]
    for direction in scipy_linalg().null_space(sight, 1e-9).T[:1]:
        hidden = plant.variable_names[np.abs(direction).argmax()]
        raise InputError(f"LQR needs the whole state, and the observation does not show {hidden}")
    weights = -(gain * half[:size] / half[size:, None]) @ np.linalg.pinv(sight)
    bias = ((point - middle) / half)[size:] - weights @ (
        (2 * near.seen - low - high) / (high - low)
    )
    theta = np.hstack([bias[:, None], weights]).ravel()
    return with_own_ranges(LQRPolicy(theta, gain=gain, x=point[:size], u=point[size:]), plant)


def saturation_loss(plant: Plant, policy: LQRPolicy, starts: np.ndarray, horizon: int) -> float:
    """The most by which any controller can beat `policy`'s mean cost from `starts`.

    That is known only if the plant is linear with a quadratic cost. Elsewhere it is infinite.
    """
    point, expand, half = np.append(policy.x, policy.u), expander(plant), point_ranges(plant)[1]
    near = expand(point)

    def fits(other: np.ndarray) -> bool:
        there, away = expand(other), other - point
        cost = near.cost + (near.gradient + near.hessian @ away / 2) @ away
        step = (there.after - near.after - near.slopes @ away) / half[: len(near.after)]
        return (
            not there.done
            and np.abs(step).max() < 1e-6
            and math.isclose(cost, there.cost, rel_tol=1e-6)
        )

    if not all(map(fits, point + half * np.random.default_rng(0).uniform(-1, 1, (64, len(point))))):
        return math.inf
    paths = jax.device_get(trajectories(plant, policy, starts, min(horizon, 2000)))
    states = np.asarray(paths.states, float)
    inputs = np.asarray(paths.inputs, float).reshape(len(states), -1, len(policy.u))
    # A short horizon ends before the state has settled, and then a lazier rule is better.
    spread = np.abs((states - policy.x) / half[: len(policy.x)]).mean((0, 2))
    settled = spread[-1] < 0.03 * spread[0] or (
        plant.noisy and horizon > 50 * np.argmax(spread < 1.1 * spread[-1])
    )
    states = states[:, :-1]
    visited = np.concatenate([states, inputs], -1).reshape(-1, len(point))
    if (
        not settled
        or paths.episodes.done.any()
        or not all(map(fits, visited[np.abs(visited).argmax(0)]))
    ):
        return math.inf
    missed = inputs - policy.u + (states - policy.x) @ policy.gain.T
    effort = regulator(plant, point, None, None)[1]
    return np.einsum("eti,ij,etj->", missed, effort, missed) / len(states)
