"""Epsilon-greedy choice, which can keep to one random action for many steps."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctl.core.choosing import greedy
from jaxctl.core.struct import Real

# The last draw of a burst that has had none.
NO_DRAW = np.float32(-1)


def next_draw(last: Array, persistence: Real | None, key: Array) -> Float[Array, ""]:
    """A number from 0 to 1, which with probability `persistence` is the `last` one again.

    Random actions that change at every step cancel out, and take a slow plant nowhere.
    """
    draw = jax.random.uniform(key, dtype=jnp.float32)
    if persistence is None:
        return draw
    # On either side of a threshold a draw is uniform again, so one number serves several times.
    again = ((draw - persistence) * (1 / (1 - jnp.asarray(persistence)))).astype(draw.dtype)
    return jnp.where(last == NO_DRAW, draw, jnp.where(draw < persistence, last, again))


def choose(values: Sequence[Array], exploration: Real | None, draw: Array) -> Int[Array, ""]:
    """The best action, or any action if `draw` is under `exploration`."""
    if exploration is None:
        return greedy(values)
    any_action = jnp.minimum(draw * (len(values) / exploration), len(values) - 1).astype(jnp.int32)
    return jnp.where(draw < exploration, any_action, greedy(values))
