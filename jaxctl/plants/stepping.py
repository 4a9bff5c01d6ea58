"""What one step of a plant means. Every episode, trial, adapter and planner takes this step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxctl.core.backend import compute_once
from jaxctl.core.randomness import drawn_by
from jaxctl.core.trees import cast_reals, real_dtype, variables
from jaxctl.plants.base import Plant, State
from jaxctl.plants.inputs import nearest_input


class Step(NamedTuple):
    x: State
    """The state after the step."""
    u: Any
    """The input that the plant was given."""
    cost: Float[Array, ""]
    """NaN if the step diverged: if the policy asked for NaN, or the state is no longer finite."""
    done: Bool[Array, ""]
    """Whether the plant calls the new state the end. It counts only if the cost is not NaN."""


def step_plant(
    plant: Plant, x: State, wanted: Any, key: Callable[[], Array], store: bool = False
) -> Step:
    """Give `plant` the allowed input nearest to `wanted`. Any noise is drawn from `key()`.

    `store` has the next state computed once, which pays where much is derived from it.
    """
    has_actions = type(plant).actions is not Plant.actions
    wanted = compute_once(wanted)
    u = nearest_input(plant.actions, wanted) if has_actions else wanted
    after = step_state(plant, x, u, key() if plant.noisy else None)
    after = compute_once(after) if store else after
    done, drift = jnp.asarray(plant.done(after)), nan_unless_finite(after)
    # A pole that overflows has still fallen, but a car that overflows has not arrived.
    drift = drift if plant.done_is_goal else jnp.where(done, 0, drift)
    for value in variables(wanted):
        drift = jnp.where(value == value, drift, jnp.nan)
    return Step(after, u, plant.cost(x, u, after) + drift, done)


def step_state(plant: Plant, x: State, u: Any, key: Any) -> State:
    """The plant's own `step`, with noise from `key` if it takes any."""
    if not plant.noisy:
        return plant.step(x, u)
    noise = cast_reals(drawn_by(plant.noise, key), real_dtype(x))
    return plant.step(x, u, compute_once(noise))  # type: ignore[call-arg]


def nan_unless_finite(x: State) -> Float[Array, ""]:
    """Zero, or NaN. Adding this to a cost takes fewer operations than any test does."""
    first, *rest = variables(x)
    return jax.lax.stop_gradient(sum(rest, first)) * 0.0


def draw_start(plant: Plant, key: Array, dtype: DTypeLike) -> State:
    """A start from the plant's `reset`, with the structure of its bounds."""
    start = plant.to_row(cast_reals(drawn_by(plant.reset, key), dtype))
    return plant.to_state(start.astype(dtype))
