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
    """NaN if the step diverged."""
    done: Bool[Array, ""]
    """Whether the plant ended the episode."""
    diverged: Bool[Array, ""]
    """Whether the policy asked for NaN, or the state is not finite and is no failure either."""


def step_plant(
    plant: Plant, x: State, wanted: Any, key: Callable[[], Array], store: bool = False
) -> Step:
    """Give `plant` the allowed input nearest to `wanted`. Any noise is drawn from `key()`.

    `store` has the next state computed once, which pays where much is derived from it.
    """
    has_actions = type(plant).actions is not Plant.actions
    u = nearest_input(plant.actions, wanted) if has_actions else wanted
    after = step_state(plant, x, u, key() if plant.noisy else None)
    after = compute_once(after) if store else after
    done, finite = jnp.asarray(plant.done(after)), is_finite_state(after)
    # A pole that overflows has still fallen, but a car that overflows has not arrived.
    sound = finite if plant.done_is_goal else finite | done
    for value in jax.tree.leaves(wanted):
        sound &= ~jnp.isnan(value).any()
    cost = jnp.where(sound, plant.cost(x, u, after), jnp.nan)
    return Step(after, u, cost, done & sound, ~sound)


def step_state(plant: Plant, x: State, u: Any, key: Any) -> State:
    """The plant's own `step`, with noise from `key` if it takes any."""
    if not plant.noisy:
        return plant.step(x, u)
    noise = cast_reals(drawn_by(plant.noise, key), real_dtype(x))
    return plant.step(x, u, compute_once(noise))  # type: ignore[call-arg]


def is_finite_state(x: State) -> Bool[Array, ""]:
    """Tested on the sum of the variables, which takes the fewest operations."""
    first, *rest = variables(x)
    return jnp.abs(sum(rest, first)) < jnp.inf


def draw_start(plant: Plant, key: Array, dtype: DTypeLike) -> State:
    """A start from the plant's `reset`, with the structure of its bounds."""
    start = plant.to_row(cast_reals(drawn_by(plant.reset, key), dtype))
    return plant.to_state(start.astype(dtype))
