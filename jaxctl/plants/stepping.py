"""What one step of a plant means. Every episode, trial, adapter and planner takes this step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jaxctl.core.backend import compute_once, failing_as_nan
from jaxctl.core.edits import is_built_in
from jaxctl.core.jaxprs import equations, reads_last_argument
from jaxctl.core.randomness import drawn_by, to_key
from jaxctl.core.trees import (
    FEW_VARIABLES,
    cast_reals,
    copied,
    is_real,
    real_dtype,
    same_structure,
    unflatten,
    variables,
)
from jaxctl.plants.base import Plant, State
from jaxctl.plants.layout import cast_like, once_for_each_program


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
    u = plant.allowed(wanted := compute_once(wanted))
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
        return advance(plant, x, u)
    return advance(plant, x, u, draw_noise(plant, key, real_dtype(x)))


def draw_noise(plant: Plant, key: Array, dtype: DTypeLike) -> Any:
    return compute_once(cast_reals(drawn_by(plant.noise, key), dtype))


def advance(plant: Plant, x: State, u: Any, *noise: Any) -> State:
    """The plant's own `step`. Its result gets the types of `x`, and periodic variables wrap."""
    with failing_as_nan():
        after = plant.step(
            copied(x), cast_reals(jax.tree.map(jnp.asarray, u), real_dtype(x)), *noise
        )
    if not same_structure(after, x):
        return after
    after = cast_like(x, after, real_dtype(x))
    # The package's own steps wrap by themselves.
    return after if is_built_in(type(plant).step) else plant.wrapped(after)


def nan_unless_finite(x: State) -> Float[Array, ""]:
    """Zero, or NaN. Adding this to a cost takes fewer operations than any test does."""
    reals = [leaf for leaf in map(jnp.asarray, jax.tree.leaves(x)) if is_real(leaf)]
    parts = [leaf.sum() if leaf.size > FEW_VARIABLES else leaf for leaf in reals]
    first, *rest = variables(parts or 0.0)
    return jax.lax.stop_gradient(sum(rest, first)) * 0.0


def draw_start(plant: Plant, key: Array, dtype: DTypeLike) -> State:
    """A start from the plant's `reset`, with its reals in `dtype`."""
    blank, x = plant.blank_state, drawn_by(plant.reset, key)
    if not same_structure(x, blank):
        x = unflatten(blank, variables(x))
    return cast_like(blank, x, dtype)


def given_start(plant: Plant, row: Float[Array, " state"], key: Callable[[], Array]) -> State:
    """The start in `row`. If that leaves out what a wrapper adds, the rest comes from `key()`."""
    if len(row) == plant.state_size:
        return plant.to_state(row)
    x = plant.start_at(plant.unwrapped.to_state(row), key())
    return cast_like(plant.blank_state, x, row.dtype)


def needs_keys(plant: Plant) -> bool:
    """Whether an episode from a given start may draw random numbers."""
    return plant.noisy or plant.unwrapped is not plant


@once_for_each_program
def always_repeats(plant: Plant) -> bool:
    """Whether all of a policy's episodes are the same, whatever the plant's constants are."""

    def start(plant: Plant, words: Array) -> State:
        return draw_start(plant, to_key(words), np.float32)

    return not plant.noisy and not reads_last_argument(start, plant, np.zeros(2, np.uint32))


@once_for_each_program
def has_open_loop(plant: Plant) -> bool:
    """Whether a step loops until it is satisfied, as an adaptive solver does."""

    def step(plant: Plant, words: Array) -> State:
        x = jax.tree.map(jnp.asarray, plant.blank_state)
        return step_state(plant, x, plant.allowed(0.0), to_key(words))

    if is_built_in(type(plant.unwrapped)) or not plant.declares_actions:
        return False
    traced = jax.make_jaxpr(step)(plant, np.zeros(2, np.uint32))
    return any(equation.primitive.name == "while" for equation, _ in equations(traced.jaxpr))
