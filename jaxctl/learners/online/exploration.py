"""Epsilon-greedy choice."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxctl.core.choosing import greedy
from jaxctl.core.struct import Real


def choose(values: Sequence[Array], exploration: Real | None, key: Array) -> Int[Array, ""]:
    """The best action, or with probability `exploration` any action. None draws no number."""
    if exploration is None:
        return greedy(values)
    draw = jax.random.uniform(key, dtype=jnp.float32)
    # Given that it fell under `exploration`, the draw is uniform again: one number serves twice.
    any_action = jnp.minimum(draw * (len(values) / exploration), len(values) - 1).astype(jnp.int32)
    return jnp.where(draw < exploration, any_action, greedy(values))
