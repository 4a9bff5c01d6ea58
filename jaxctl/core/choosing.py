"""Choosing among a few options by comparisons, which vectorise where a look-up does not."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctl.core.struct import Real


def greedy(values: Sequence[Array]) -> Int[Array, ""]:
    """The index of the highest value. A tie goes to the last."""
    best, choice = values[0], jnp.zeros(jnp.shape(values[0]), jnp.int32)
    for index, value in enumerate(values[1:], 1):
        choice = jnp.where(value >= best, index, choice)
        best = jnp.where(value >= best, value, best)
    return choice


def pick(options: Sequence[Any], index: Int[Array, ""]) -> Array:
    """`options[index]`."""
    chosen = jnp.asarray(options[0])
    for place, option in enumerate(options[1:], 1):
        chosen = jnp.where(index == place, option, chosen)
    return chosen


def sign(value: Real) -> Float[Array, ""]:
    """+1 or -1. The sign of 0 is +1, so that a system at rest moves."""
    one = jnp.ones_like(value)
    return jnp.where(value >= 0, one, -one)


def limit(value: Real, most: Real) -> Array:
    """`value` within +-`most`. Each `where` is one instruction and keeps NaN; `clip` takes more."""
    value = jnp.where(value > most, most, value)
    return jnp.where(value < -most, -most, value)
