"""Episodes under random inputs, which show what a plant can do before any policy exists."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxctl.core.randomness import restart_keys
from jaxctl.core.trees import as_vector, real_dtype, select
from jaxctl.plants.base import Plant, State
from jaxctl.plants.inputs import input_ranges
from jaxctl.plants.stepping import Step, draw_noise, draw_start, step_plant

# An input is held for about this many steps, since a slow plant would average faster ones away.
_HOLD = 8
_SAMPLES = 64


def any_input(plant: Plant, key: Array) -> Any:
    """A random allowed input, which is often at an end of its range."""
    ranges = input_ranges(plant.actions)
    shares = jax.random.uniform(key, (len(ranges),), real_dtype(plant), -0.25, 1.25)
    wanted = [low + share * (high - low) for (low, high), share in zip(ranges, shares, strict=True)]
    return plant.allowed(wanted)


def any_state(plant: Plant, key: Array) -> State:
    """A state that is uniform within the bounds. A variable without any is as at a start."""
    dtype, (start_key, key) = real_dtype(plant), jax.random.split(key)
    low, high = (as_vector(end, dtype) for end in plant.state_bounds)
    row = low + (high - low) * jax.random.uniform(key, low.shape, dtype)
    start = as_vector(draw_start(plant, start_key, dtype), dtype)
    return plant.to_state(jnp.where(jnp.isfinite(row), row, start))


def noise_samples(plant: Plant, count: int) -> Any:
    """`count` draws of a noisy plant's noise, always the same ones."""
    keys = restart_keys(np.uint32(0), jnp.arange(count))
    return jax.vmap(lambda key: draw_noise(plant, key, real_dtype(plant)))(keys)


def cost_ceiling(plant: Plant, steps: int) -> Float[Array, ""]:
    """More than so many steps can cost within the bounds, by a sample; or 0, if that finds none."""

    def cost(key: Array) -> Array:
        first, second, input_key = jax.random.split(key, 3)
        return plant.cost(  # type: ignore[return-value]
            any_state(plant, first), any_input(plant, input_key), any_state(plant, second)
        )

    costs = jnp.abs(jax.vmap(cost)(restart_keys(np.uint32(0), jnp.arange(_SAMPLES))))
    return 2.0 * steps * jnp.max(costs, initial=0, where=jnp.isfinite(costs))


def random_walk(
    plant: Plant, x: State, input_key: Array, noise_key: Array, steps: int
) -> tuple[Step, Bool[Array, " steps"]]:
    """The steps from `x`, and whether each one counts. The state stays once the episode is over."""

    def move(carry: tuple[State, Array], time: Array) -> Any:
        x, live = carry
        u = any_input(plant, jax.random.fold_in(input_key, 2**20 + time // _HOLD))
        step = step_plant(plant, x, u, lambda: jax.random.fold_in(noise_key, time))
        goes_on = live & ~step.done & ~jnp.isnan(step.cost)
        return (select(goes_on, step.x, x), goes_on), (step, live)

    return jax.lax.scan(move, (x, ~jnp.asarray(plant.done(x))), jnp.arange(steps))[1]
